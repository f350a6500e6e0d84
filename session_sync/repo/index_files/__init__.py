"""Stores the repository index: in shards, in the files of earlier releases, and in those of the old plugin."""
