"""This machine's own files: settings, selection, state and journal."""
