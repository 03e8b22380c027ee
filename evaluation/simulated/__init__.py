"""Times our algorithms and the stock ones in SimGrid, which shares no code with our cost model."""
