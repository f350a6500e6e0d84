"""A repository on an SSH or HTTPS server."""
