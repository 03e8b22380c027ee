"""All that a run stores, and its formats."""
