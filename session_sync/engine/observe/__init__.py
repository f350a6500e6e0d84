"""Reads both sides into the plain values that the planner takes."""
