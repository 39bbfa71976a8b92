"""Values: the grid, areas, channels, chunks, nodes, transforms and events."""
