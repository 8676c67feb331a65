"""Reads `args`, `kwargs` and `samples` into flat, named tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from ..errors import ExportError
from ..spec.shapes import MODEL_DTYPES
from ..spec.signature import Signature
from .arrays import to_tensors
from .sample_store import SampleStore

Tensors = dict[str, torch.Tensor]
_Call = tuple[tuple[Any, ...], Mapping[str, Any]]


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
        return [{name: tuple(tensor.shape) for name, tensor in tensors.items()} for tensors in self.inputs]


def dtype_name(name: str, tensor: torch.Tensor) -> str:
    """Returns the name of a tensor's dtype. Raises if an engine cannot take or return such a tensor."""
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in MODEL_DTYPES or tensor.layout != torch.strided:
        kind = dtype if tensor.layout == torch.strided else str(tensor.layout)
        raise ExportError(
            f"{name} is a {kind} tensor, but inputs and outputs must be dense, and one of {', '.join(MODEL_DTYPES)}.",
            remedy="Pass it as pairs of floats, with torch.view_as_real." if tensor.is_complex() else "Convert it.",
        )
    return dtype


def read_examples(
    model: nn.Module,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    samples: Iterable[Any],
    store: SampleStore | None = None,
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
    if isinstance(samples, torch.Tensor | Mapping) or not isinstance(samples, Iterable):
        raise ExportError(
            f"`samples` is a {type(samples).__name__}, not a list of inputs.", remedy="Write samples=[(x1,), (x2,)]."
        )
    for number, sample in enumerate(samples):
        has_labels = isinstance(samples, DataLoader) or isinstance(sample, list)
        others = _without_labels(sample, len(args), example) if has_labels else []
        try:
            tensors = _read_sample(signature, example, sample, others, inputs[0])
        except ExportError as error:
            raise ExportError(f"sample {number} does not fit the example.", str(error)) from None
        if store is None:  # a loader may reuse its buffers for the next sample
            inputs.append({name: tensor.detach().clone() for name, tensor in tensors.items()})
        else:
            store.add(tensors)
    if store is not None:
        inputs += [to_tensors(store[number], inputs[0]) for number in store.held()]
    return Examples(signature, inputs)


def _readings(sample: Any) -> Iterator[_Call]:
    """Yields the (args, kwargs) that a sample may stand for, likeliest first."""
    yield (sample if isinstance(sample, tuple) else (sample,)), {}
    if isinstance(sample, Mapping):
        yield (), sample
    elif isinstance(sample, list):
        yield tuple(sample), {}
    elif isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[1], Mapping):
        yield (sample[0] if isinstance(sample[0], tuple) else (sample[0],)), sample[1]


def _without_labels(batch: Any, positional: int, example: Mapping[str, Any]) -> list[_Call]:
    """Returns the calls that a loader's batch may stand for, without the items that the example does not pass."""
    if isinstance(batch, Mapping):
        known = {name: value for name, value in batch.items() if name in example}
        return [((), known)] if known else []
    if isinstance(batch, list | tuple) and len(batch) > max(positional, 1):
        return [(tuple(batch[:positional]), {})] if positional else list(_readings(batch[0]))
    return []


def _read_sample(
    signature: Signature, example: Mapping[str, Any], sample: Any, others: list[_Call], like: Tensors
) -> Tensors:
    errors = []
    readings = list(_readings(sample))
    for args, kwargs in (*readings, *others):
        try:
            tensors = signature.flatten({**example, **signature.bind(args, kwargs)})
            break
        except ExportError as error:
            errors.append(error)
    else:
        raise errors[0 if isinstance(sample, tuple) else len(readings) - 1]
    for name, tensor in tensors.items():
        if (tensor.dtype, tensor.ndim) != (like[name].dtype, like[name].ndim):
            raise ExportError(
                f"{name} is {tensor.dtype} {list(tensor.shape)}, "
                f"but in the example it is {like[name].dtype} {list(like[name].shape)}."
            )
    return tensors
