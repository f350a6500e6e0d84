"""A session as people read it: in a terminal, as Markdown, or as one HTML page."""
