"""This package reads and writes the logs in a harness home."""
