"""This package is the viewer's end of a share, which knows only what the owner has published for that viewer."""
