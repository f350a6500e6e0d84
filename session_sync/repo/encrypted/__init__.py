"""Implements format 3: the files of format 2, compressed and encrypted.

`docs/reference/repository-format.md` specifies the format.
"""
