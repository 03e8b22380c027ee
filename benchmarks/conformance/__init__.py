"""Checking a real library's results on every class of call."""
