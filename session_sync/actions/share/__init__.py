"""What the `share` commands do, step by step."""
