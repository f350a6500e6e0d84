"""Where a home keeps what, and its files other than logs."""
