"""Reads `args`, `kwargs` and `samples` into flat, named tensors."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ..errors import ExportError
from ..spec import nesting
from ..spec.shapes import MODEL_DTYPES
from ..spec.signature import Signature
from .arrays import Tensors, shapes_of, to_tensors
from .readings import first_fit, has_labels, without_labels
from .sample_store import SampleStore
from .stream import each_sample, in_batches
from .thinned_store import ThinnedStore


@dataclass(frozen=True)
class Examples:
	"""The user's example and samples as flat, named tensors, with the signature that calls the model on them."""

	signature: Signature
	inputs: list[Tensors]
	"""The tensors of `args` and `kwargs`, on the devices that the model takes them on, then those of each sample."""

	@property
	def dtypes(self) -> dict[str, str]:
		"""The dtype of each input by name. Raises if an engine cannot take one."""
		return {name: dtype_name(name, tensor) for name, tensor in self.inputs[0].items()}

	@property
	def shapes(self) -> list[dict[str, tuple[int, ...]]]:
		"""The shape of each input by name, for the example and then for each sample."""
		return list(map(shapes_of, self.inputs))


def dtype_name(name: str, tensor: torch.Tensor) -> str:
	"""Returns the name of a tensor's dtype. Raises if an engine cannot take or return such a tensor."""
	dtype = str(tensor.dtype).removeprefix("torch.")
	if dtype not in MODEL_DTYPES or tensor.layout != torch.strided:
		kind = dtype if tensor.layout == torch.strided else str(tensor.layout)
		raise ExportError(
			f"{name} is a {kind} tensor, but inputs and outputs must be dense, and one of {', '.join(MODEL_DTYPES)}.",
			remedy="Convert it with " + ("torch.view_as_real." if tensor.is_complex() else ".to() or .to_dense()."),
		)
	return dtype


def read_examples(
	model: nn.Module,
	args: Any,
	kwargs: Mapping[str, Any] | None,
	samples: Iterable[Any],
	store: SampleStore | ThinnedStore | None = None,
) -> Examples:
	"""Flattens the example and the samples into named tensors. Raises if a sample does not fit the example.

	With a `store`, all the samples go there, and only those that it picks for verification are returned.
	"""
	args = args if isinstance(args, tuple) else (args,)
	kwargs = kwargs or {}
	signature = Signature.of(model.forward, args, kwargs)
	example = signature.bind(args, kwargs)
	inputs = [signature.flatten(example)]
	if not inputs[0]:
		raise ExportError("the example holds no tensor.", remedy="Pass the model's inputs in `args` or `kwargs`.")
	weights = [*model.parameters(), *model.buffers()]
	if any(nn.parameter.is_lazy(weight) or weight.is_meta for weight in weights):
		raise ExportError("the model has weights with no values yet.", remedy="Load them, or run its lazy layers once.")
	if weights and all(tensor.device != weights[0].device for tensor in inputs[0].values()):
		inputs[0] = {name: tensor.to(weights[0].device) for name, tensor in inputs[0].items()}
	for tensors in _read_samples(signature, example, len(args), samples, inputs[0]):
		if store is None:  # a loader may reuse its buffers for the next sample
			inputs.append({name: tensor.detach().clone() for name, tensor in tensors.items()})
		else:
			store.add(tensors)
	if store is not None:
		inputs += [to_tensors(store[number], inputs[0]) for number in store.held()]
	return Examples(signature, inputs)


def _read_samples(
	signature: Signature, example: Mapping[str, Any], positional: int, samples: Any, like: Tensors
) -> Iterator[Tensors]:
	"""Yields each sample's tensors. If the first lacks the batch axis, all are rows, and are put into batches."""
	own = signature.flatten(example)
	batch = next((len(tensor) for tensor in like.values() if tensor.ndim), 1)
	is_loaded = not isinstance(samples, list | tuple)
	unbatched: list[str] = []

	def read(number: int, sample: Any) -> Tensors:
		arrays: list[int] = []
		sample = _with_tensors(sample, arrays)
		others = without_labels(sample, positional, example) if is_loaded or has_labels(sample, signature) else []
		try:
			tensors = first_fit(signature, example, sample, others)[1]
			tensors |= {name: _in_dtype(t, like[name].dtype) for name, t in tensors.items() if id(t) in arrays}
			given = [name for name, tensor in tensors.items() if tensor is not own[name]]
			if not number and all(tensors[name].ndim == like[name].ndim - 1 for name in given):
				unbatched.extend(given)
			_require_alike(tensors, like, unbatched)
		except ExportError as error:
			raise ExportError(f"sample {number} does not fit the example.", str(error)) from None
		return tensors

	is_stack = isinstance(samples, torch.Tensor | np.ndarray) and all(samples.ndim > t.ndim for t in like.values())
	rows: Iterator[Tensors] = itertools.starmap(read, enumerate(each_sample(samples, 0 if is_stack else batch)))
	first = list(itertools.islice(rows, 1))
	rows = itertools.chain((first.pop() for _ in range(len(first))), rows)
	yield from in_batches(rows, unbatched, len(like[unbatched[0]])) if unbatched else rows


def _with_tensors(value: Any, made: list[int], inside: tuple[int, ...] = ()) -> Any:
	"""Returns a sample with tensors for its NumPy arrays, and adds their ids to `made`."""
	if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
		made.append(id(tensor := torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))))
		return tensor
	if id(value) in inside or len(inside) > nesting.DEEPEST + 2:  # it fits no example
		return value
	inside += (id(value),)
	if isinstance(value, Mapping):
		return {key: _with_tensors(item, made, inside) for key, item in value.items()}
	return type(value)(_with_tensors(item, made, inside) for item in value) if type(value) in (list, tuple) else value


def _in_dtype(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
	"""NumPy's floats may be of any width, and its integers of any that loses nothing."""
	converted = tensor.to(dtype)
	is_alike = tensor.is_floating_point() == dtype.is_floating_point
	return converted if is_alike and (dtype.is_floating_point or np.array_equal(converted, tensor)) else tensor


def _require_alike(tensors: Tensors, like: Tensors, unbatched: list[str]) -> None:
	for name, tensor in tensors.items():
		if (tensor.dtype, tensor.ndim + (name in unbatched)) != (like[name].dtype, like[name].ndim):
			raise ExportError(
				f"{name} is {tensor.dtype} {list(tensor.shape)}, "
				f"but in the example it is {like[name].dtype} {list(like[name].shape)}"
				+ (", and sample 0 has no batch axis." if name in unbatched and tensor.ndim == like[name].ndim else ".")
			)
