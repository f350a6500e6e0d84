"""Defines the commands, each in a module that is named after it."""
