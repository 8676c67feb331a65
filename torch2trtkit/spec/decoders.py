"""The axes of a decoder that takes a `DynamicCache`, most of which follow from those of its tokens and its cache."""

from collections.abc import Mapping
from typing import Any

from .axes import Axis, Links
from .caches import LENGTH
from .shapes import Shapes
from .signature import Signature

_PER_TOKEN = ("position_ids", "token_type_ids", "cache_position")
_MASK = "attention_mask"


def with_cache_lengths(dynamic_axes: Any, signature: Signature) -> Any:
	"""Returns `dynamic_axes` with each range that is given for a whole cache moved to the axis of its length."""
	if isinstance(dynamic_axes, list | tuple):
		return [with_cache_lengths(profile, signature) for profile in dynamic_axes]
	if not isinstance(dynamic_axes, Mapping):
		return dynamic_axes
	return {
		key: {LENGTH: axes} if key in signature.caches and isinstance(axes, tuple | str | Axis) else axes
		for key, axes in dynamic_axes.items()
	}


def cache_links(signature: Signature, shapes: Shapes) -> Links:
	"""Returns the axes that follow others in a call with a cache, as far as the example's `shapes` bear that out.

	All layers have one length, and all inputs the tokens' batch. The mask is as long as the cache and the tokens.
	"""
	named = {name: layout["name"] for name, layout in signature.arguments.items() if layout["kind"] == "tensor"}
	links: Links = {}
	for layout in (signature.arguments[name] for name in signature.caches):
		tensors = [item["name"] for item in layout["items"]]
		if not tensors:
			continue
		tokens = named.get(layout["tokens"])
		first, *others = ((name, len(shapes[name]) + LENGTH) for name in tensors)
		links |= dict.fromkeys(others, (first,))
		beside = [named[name] for name in (_MASK, *_PER_TOKEN) if name in named]
		links |= {(name, 0): ((tokens or tensors[0], 0),) for name in (*tensors, *beside) if len(shapes[name]) > 1}
		if tokens and len(shapes[tokens]) > 1:
			for name in beside:
				parts = (first, (tokens, 1)) if name == named.get(_MASK) else ((tokens, 1),)
				if len(shapes[name]) in (1, 2):
					links[name, len(shapes[name]) - 1] = parts
	return {
		(name, index): parts
		for (name, index), parts in links.items()
		if (name, index) not in parts and shapes[name][index] == sum(shapes[other][at] for other, at in parts)
	}
