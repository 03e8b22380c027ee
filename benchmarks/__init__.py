"""Running things and timing them."""
