"""Gives an example's fresh `DynamicCache` the layers that the model will fill, with no tokens in them."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ..inputs.examples import read_examples
from ..spec import caches
from .model import borrowed, copies
from .placement import example_error


def with_empty_layers(model: nn.Module, args: Any, kwargs: Mapping[str, Any] | None) -> tuple[Any, Any]:
	"""Returns the example with each fresh cache replaced by one whose layers have shapes, from a call of the model."""
	args = args if isinstance(args, tuple) else (args,)
	kwargs = kwargs or {}
	if not any(map(caches.is_cache, (*args, *kwargs.values()))):
		return args, kwargs
	examples = read_examples(model, args, kwargs, ())
	signature = examples.signature
	if not (fresh := [name for name in signature.caches if not signature.arguments[name]["items"]]):
		return args, kwargs
	with borrowed(model):
		arguments = signature.arguments_with(copies(examples.inputs[0], None))
		try:
			signature.apply(model, arguments)
		except Exception as error:
			raise example_error(error, model) from error
	given = signature.bind(args, kwargs)
	shaped = {
		id(given[name]): caches.holding(
			[tensor.narrow(caches.LENGTH, 0, 0).clone() for tensor in caches.tensors_of(arguments[name], name)]
		)
		for name in fresh
	}
	return tuple(shaped.get(id(arg), arg) for arg in args), {n: shaped.get(id(arg), arg) for n, arg in kwargs.items()}
