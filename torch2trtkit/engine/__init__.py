"""Building an engine from a checked graph, and the cache of engines."""
