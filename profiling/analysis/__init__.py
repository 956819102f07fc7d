"""Runs in, figures out. Nothing here knows a file format or draws."""
