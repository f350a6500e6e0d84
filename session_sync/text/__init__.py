"""Helpers that turn values into text that is safe to print."""
