"""The benchmark behind docs/performance.md. It asserts nothing about time."""
