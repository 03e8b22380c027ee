"""The libraries that can be tuned."""
