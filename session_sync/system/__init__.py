"""This package wraps the operating system: files, locks, processes, threads and time."""
