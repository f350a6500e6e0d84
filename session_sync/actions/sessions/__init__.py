"""Picking, finding and reading sessions."""
