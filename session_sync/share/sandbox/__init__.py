"""This package confines a viewer's turn on the owner's machine."""
