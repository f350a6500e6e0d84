"""Defines the plain values that describe a session on every machine. They touch neither disk nor network."""
