"""This package decides which parts of a session viewers are sent."""
