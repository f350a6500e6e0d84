"""This package carries out the `share` commands."""
