"""This package holds all code that knows the harness: its logs, locks, workspace registry and attachments."""
