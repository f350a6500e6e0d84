"""This package carries out the commands that set a machine up, check it, and uninstall session-sync."""
