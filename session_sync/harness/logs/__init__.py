"""Reading and writing the logs of a home."""
