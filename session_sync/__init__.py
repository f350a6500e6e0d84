"""Carry DeepSeek Harness sessions between computers through any git remote."""

__version__ = "0.3.0"
