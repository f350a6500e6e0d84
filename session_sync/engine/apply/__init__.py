"""Carries plans out, in the harness home and in the repository."""
