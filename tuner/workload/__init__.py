"""An application's calls, and how much each size matters to it."""
