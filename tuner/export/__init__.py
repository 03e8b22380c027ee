"""Putting an export into a folder, whole."""
