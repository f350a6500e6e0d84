"""Sharing, through the command line."""
