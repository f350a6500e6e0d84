"""Parses the command line, calls the actions, and puts their results into words."""
