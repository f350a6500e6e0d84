"""This package reads and writes a folder remote, which is a bare repository in a folder, in place."""
