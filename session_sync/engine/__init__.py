"""One sync: observe, plan, apply, record."""
