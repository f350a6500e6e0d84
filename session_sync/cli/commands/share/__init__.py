"""The `share` commands."""
