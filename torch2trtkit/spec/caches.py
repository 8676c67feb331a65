"""transformers' `DynamicCache` as a flat list of tensors: the keys and the values of each layer in turn.

transformers is never imported here. Whoever has such a cache has imported it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import ExportError

if TYPE_CHECKING:
	import torch

PARTS = ("keys", "values")
LENGTH = -2
"""The axis of a cache's tensors along which they grow."""
_MODULE = "transformers.cache_utils"
_PLAIN = (
	"Pass a plain DynamicCache(), made with no config, of transformers 4.56 or later. "
	"For an export with no cache, pass use_cache=False."
)


def is_cache(value: Any) -> bool:
	"""Returns whether `value` is one of transformers' caches, of any kind."""
	return _MODULE in sys.modules and isinstance(value, sys.modules[_MODULE].Cache)


def tensors_of(cache: Any, path: str) -> list[torch.Tensor]:
	"""Returns the tensors of a cache, of which a fresh one has none. Raises unless they are all that it holds."""
	module = sys.modules.get(_MODULE)
	if module is None or type(cache) is not module.DynamicCache or not hasattr(cache, "layers"):
		raise ExportError(f"{path} is of the class {type(cache).__name__}, and not a DynamicCache.", remedy=_PLAIN)
	for number, layer in enumerate(cache.layers):
		if type(layer) is not module.DynamicLayer:
			raise ExportError(
				f"layer {number} of {path} is a {type(layer).__name__}, and an engine can hold only layers that keep "
				"every key and value.",
				remedy=_PLAIN,
			)
	if cache.offloading:
		raise ExportError(f"{path} offloads its layers, which an engine cannot do.", remedy=_PLAIN)
	if more := _attributes(cache) - _usual_attributes():
		raise ExportError(
			f"{path} has the attribute {min(more)} besides its keys and values, and an engine would lose that.",
			remedy="Pass it to the model as an argument of its own, and return its new value.",
		)
	filled = [_is_filled(layer) for layer in cache.layers]
	if any(filled) and not all(filled):
		raise ExportError(
			f"layer {filled.index(False)} of {path} is empty while others are not, and an engine needs them all.",
			remedy="For an export with no cache, pass use_cache=False.",
		)
	return [getattr(layer, part) for layer in cache.layers for part in PARTS] if any(filled) else []


def _attributes(cache: Any) -> set[str]:
	return {name for holder in (cache, *cache.layers) for name in vars(holder)}


@functools.cache
def _usual_attributes() -> set[str]:
	import torch

	return _attributes(holding([torch.empty(1, 1, 0, 1)] * 2))


def _is_filled(layer: Any) -> bool:
	return layer.keys is not None and layer.keys.ndim > 1


def holding(tensors: Sequence[torch.Tensor], cache: Any = None) -> Any:
	"""Puts `tensors` in the place of those of `cache`, or in a new cache, and returns that. Nothing is copied.

	In a process without transformers, a new cache is a list of each layer's keys and values.
	"""
	layers = list(zip(tensors[::2], tensors[1::2]))
	if cache is None:
		if _MODULE not in sys.modules:
			return layers
		cache = sys.modules[_MODULE].DynamicCache()
	for number, (keys, values) in enumerate(layers):
		if number == len(cache.layers) or not _is_filled(cache.layers[number]):
			nothing = keys.new_empty(1, 1, 0, 1)
			cache.update(nothing, nothing, number)  # which sets the layer up
		cache.layers[number].keys = keys
		cache.layers[number].values = values
	return cache
