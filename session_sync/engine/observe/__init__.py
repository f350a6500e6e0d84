"""Reads the harness home and the repository into the plain values that the planner takes."""
