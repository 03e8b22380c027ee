"""What answers `measure(points)`: real MPI, the cost model, or recorded timings."""
