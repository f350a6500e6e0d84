"""Reads and writes a project's checkout, always through the user's own git."""
