"""This package is the owner's end of a share, which alone decides who may do what."""
