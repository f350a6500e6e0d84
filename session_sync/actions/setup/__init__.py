"""Setting a machine up, checking it, and clearing it again."""
