"""This package renders a session for people to read: in a terminal, as Markdown, or as one HTML page."""
