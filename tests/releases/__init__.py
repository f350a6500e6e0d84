"""Tests on other releases of the harness. They download those, so CI runs them in a step of their own."""
