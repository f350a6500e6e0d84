"""Defines the commands that select, sync, find and read sessions."""
