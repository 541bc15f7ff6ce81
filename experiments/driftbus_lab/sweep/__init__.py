"""Many trials at once: the grid, its folder, running it, and its tables."""
