"""torch's functions on nested lists, tuples and dicts, which have no public home."""

from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = ["tree_leaves", "tree_map", "tree_map_only"]
