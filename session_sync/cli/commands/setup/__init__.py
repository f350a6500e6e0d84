"""Defines the commands that set up and maintain this machine and its repository."""
