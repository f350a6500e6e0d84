"""All that knows the files of the sync repository."""
