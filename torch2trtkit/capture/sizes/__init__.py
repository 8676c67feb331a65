"""Proves that a captured graph holds at every size of its profiles."""
