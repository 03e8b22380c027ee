"""MPICH's selection trees: reading, checking, comparing and grafting rules onto them."""
