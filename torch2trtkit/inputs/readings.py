"""Finds the call that a sample or a loader's batch stands for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from ..errors import ExportError
from ..spec import nesting
from ..spec.shapes import TensorSpec
from ..spec.signature import Signature

_Call = tuple[tuple[Any, ...], Mapping[str, Any]]


def batch_reader(signature: Signature, inputs: Sequence[TensorSpec]) -> Callable[[Any], dict[str, Any]]:
	"""Returns a function that reads a loader's batch as a sample is read, and gives the arguments by name.

	Constants that a batch leaves out are the example's.
	"""
	layouts = signature.arguments
	like = {spec.name: SimpleNamespace(dtype=spec.torch_dtype, ndim=len(spec.shape)) for spec in inputs}
	example = {name: None if name in signature.caches else nesting.restore(layouts[name], like) for name in layouts}
	constants = {name: example[name] for name in layouts if layouts[name]["kind"] == "constant"}
	positional = signature.by_position + len(example.get(signature.rest or "") or ())
	unused = {name for name in signature.defaults if name not in layouts and not name.startswith("label")}

	def read(batch: Any) -> dict[str, Any]:
		has_argument = isinstance(batch, Mapping) and not unused.isdisjoint(batch)
		others = [] if has_argument else without_labels(batch, positional, example)
		return first_fit(signature, constants, batch, others, arrays=True)[0]

	return read


def _readings(sample: Any) -> Iterator[_Call]:
	"""Yields the (args, kwargs) that a sample may stand for, likeliest first."""
	yield (sample if isinstance(sample, tuple) else (sample,)), {}
	if isinstance(sample, Mapping):
		yield (), sample
	elif isinstance(sample, list):
		yield tuple(sample), {}
	elif _is_pair(sample):
		yield (sample[0] if isinstance(sample[0], tuple) else (sample[0],)), sample[1]


def _is_pair(sample: Any) -> bool:
	return isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[1], Mapping)


def has_labels(sample: Any, signature: Signature) -> bool:
	"""Whether the extra items of a sample that is written out are labels, and no arguments that the example lacks."""
	if isinstance(sample, Mapping):
		others = [key for key in sample if key not in signature.arguments and not str(key).startswith("label")]
		return signature.arguments.keys() <= sample.keys() and signature.defaults.keys().isdisjoint(others)
	is_too_long = isinstance(sample, tuple) and len(sample) > len(signature.positional) and not signature.rest
	return isinstance(sample, list) or (is_too_long and not _is_pair(sample))


def without_labels(batch: Any, positional: int, example: Mapping[str, Any]) -> list[_Call]:
	"""Returns the calls that a batch may stand for, without the items that the example does not pass."""
	sole = next(iter(example.values())) if len(example) == 1 else None
	if isinstance(batch, Mapping):
		known = {name: value for name, value in batch.items() if name in example}
		if known:
			return [((), known)]
		if isinstance(sole, Mapping):
			return [(({key: value for key, value in batch.items() if key in sole},), {})]
		alike = [value for value in batch.values() if _may_stand_for(value, sole)]
		return [(tuple(alike), {})] if len(alike) == 1 else []
	if isinstance(batch, list | tuple) and len(batch) > max(positional, 1):
		return [(tuple(batch[:positional]), {})] if positional else list(_readings(batch[0]))
	return []


def _may_stand_for(value: Any, tensor: Any) -> bool:
	if not (hasattr(value, "ndim") and hasattr(tensor, "ndim")):
		return False
	given, wanted = (str(getattr(array, "dtype", None)).removeprefix("torch.") for array in (value, tensor))
	return given == wanted and value.ndim >= max(tensor.ndim - 1, 1)


def first_fit(
	signature: Signature, defaults: Mapping[str, Any], sample: Any, others: list[_Call], arrays: bool = False
) -> tuple[dict[str, Any], dict[str, Any]]:
	"""The arguments and the tensors of the first call that fits, among the sample's readings and `others`."""
	errors = []
	readings = list(_readings(sample))
	for args, kwargs in (*readings, *others):
		try:
			arguments = {**defaults, **signature.bind(args, kwargs)}
			return arguments, signature.flatten(arguments, arrays)
		except ExportError as error:
			errors.append(error)
	raise errors[0 if isinstance(sample, tuple) else len(readings) - 1]
