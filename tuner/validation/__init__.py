"""Showing that a gain is real and that results stay right."""
