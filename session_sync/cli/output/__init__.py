"""Puts results into words, and prints them."""
