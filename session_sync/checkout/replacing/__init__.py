"""Replaces the files of a checkout with those that another machine has carried, and undoes that."""
