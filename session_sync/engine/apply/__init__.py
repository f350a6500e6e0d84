"""Carries plans out, in the home and in the repository."""
