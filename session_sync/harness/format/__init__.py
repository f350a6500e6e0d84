"""This package parses and summarises the harness's log format. It knows nothing about a harness home."""
