"""Finds credentials in text, and encrypts data under a shared secret."""
