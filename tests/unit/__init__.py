"""The quick tier, which calls the code directly."""
