"""This package knows where a harness home keeps its data, and handles its files other than logs."""
