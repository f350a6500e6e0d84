"""Syncing, through the command line."""
