"""Data that released versions wrote, and the script that had them write it."""
