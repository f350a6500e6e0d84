"""Defines the exceptions that users see, and the stable code of each."""
