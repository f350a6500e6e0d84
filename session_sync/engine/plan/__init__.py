"""Decides what to do. Pure: plain values in, plain values out."""
