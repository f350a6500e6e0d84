"""The harness's session format: rows, and what they amount to. It knows no home."""
