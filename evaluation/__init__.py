"""These scripts give the figures in docs/figures.md."""
