"""Defines the `share` commands, for owners and for viewers."""
