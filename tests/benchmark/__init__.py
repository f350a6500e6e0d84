"""The benchmark behind docs/reference/performance.md. It asserts nothing about time."""
