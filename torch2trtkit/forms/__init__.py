"""Equal forms of a graph's blocks, and the choice among them by timing."""
