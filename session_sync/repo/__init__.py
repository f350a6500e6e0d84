"""Reads and writes the files of the sync repository. No other package knows their paths or formats."""
