"""Decides what our part of the harness's web page shows, and carries out its buttons."""
