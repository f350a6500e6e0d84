"""This package carries out the commands that select, find and read sessions."""
