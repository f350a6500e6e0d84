"""This package carries out each command, without using typer and without printing."""
