"""The selector's own level-by-level algorithms, whose C is in benchmarks/preload/algorithms/."""
