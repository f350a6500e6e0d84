"""A bare repository in a folder, read and written in place."""
