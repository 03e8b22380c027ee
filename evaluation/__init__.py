"""The scripts that give the figures in docs/figures.md."""
