"""Run by Windows Python: on Windows, or through `.ci/wine`."""
