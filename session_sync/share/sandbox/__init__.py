"""Confines a viewer's turn on the owner's machine."""
