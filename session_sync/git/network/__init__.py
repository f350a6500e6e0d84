"""This package reads and writes a repository on a git server, over SSH or HTTPS."""
