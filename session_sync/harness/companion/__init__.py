"""Our plugin inside the harness, and the way to it."""
