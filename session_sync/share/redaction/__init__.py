"""Decides what viewers are sent of a session."""
