"""Thin commands, and the wording of what they report."""
