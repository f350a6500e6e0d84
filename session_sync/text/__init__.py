"""Turns values into text that is safe to print."""
