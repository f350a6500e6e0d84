"""Decides what a sync does. The package is pure: it takes plain values and returns plain values."""
