"""What the routes are given, and what they give back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.timing import Call
from torch2trtkit import Metric

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TIMINGS = "kernels.timings"
"""A model's builds share this cache, so that a layer which two engines have gets the same kernel in both."""
Outputs = Sequence[Tensor]
Run = Callable[..., Outputs]


class Types(NamedTuple):
	"""The dtype that a peer's core takes, and whether the layers outside it run under autocast."""

	input: torch.dtype
	autocast: bool


FLOAT = Types(torch.float32, False)
HALF = Types(torch.float16, True)
HALF_INSIDE = Types(torch.float32, True)


class NotAvailable(Exception):
	"""Raised for a route that the installed software does not offer, as opposed to one that breaks."""


@dataclass(frozen=True)
class Workload:
	"""A model and its input. Our routes export all of `model`; a peer converts `core`, whose shapes are fixed.

	Attributes:
		core: Takes `core_args` and returns a tuple of tensors.
		make_call: Makes the whole call from a peer's version of the core.
		read: Turns what `model` returns into what the call from `make_call` returns.
		detects: Whether those outputs are the boxes, scores and classes of one image.
		samples: More inputs for an fp16 export to verify on.
		calibration: Batches for an int8 export.
		int8_metric: What that export is held to, if not to the default tolerance.
		held_out: Batches on which to compare top-1 classes, from photographs that no export has seen.
		new_crops: As many from the photographs of `calibration`.
	"""

	model: nn.Module
	args: tuple[Any, ...]
	core: nn.Module
	core_args: tuple[Tensor, ...]
	make_call: Callable[[Run, Types], Call]
	read: Callable[[Any], Outputs] = tuple
	detects: bool = False
	samples: Iterable[Any] = ()
	calibration: Iterable[Tensor] = ()
	int8_metric: Metric | None = None
	held_out: Iterable[Tensor] = ()
	new_crops: Iterable[Tensor] = ()
	dynamic_axes: Any = None


@dataclass(frozen=True)
class Runner:
	"""A route that is ready to be measured.

	`call` is timed. `read` turns its result into outputs, and `classify` takes batches other than the timed one.
	A call makes `runs` runs. `expected` is its result, if it has inputs of its own.
	"""

	call: Call
	read: Callable[[Any], Outputs] = tuple
	classify: Run | None = None
	note: str = ""
	float32: bool = False
	runs: int = 1
	expected: Outputs = ()


def fully_converted(model: nn.Module, args: tuple[Tensor, ...], **more: Any) -> Workload:
	"""Returns the workload of a model that a peer converts whole. Its input is cast ahead of the timed call."""

	def make_call(run: Run, types: Types) -> Call:
		return partial(run, *(tensor.to(types.input) if tensor.is_floating_point() else tensor for tensor in args))

	return Workload(model, args, model, args, make_call, **more)
