"""The owner's end, which alone has authority."""
