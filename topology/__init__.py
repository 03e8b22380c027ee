"""Groups, switches and nodes, what their links cost, and where each rank sits."""
