"""Test cases for a model that carries state from one call to the next."""

from collections.abc import Callable, Iterable, Iterator

from torch import nn

from ...artifact.vectors import Arrays, Case
from ...errors import ExportError, summarize
from ...inputs.arrays import to_array
from ...inputs.examples import Tensors
from ...provenance import source
from ..model import borrowed, copies
from ..state.stateful import StatefulSignature

STEPS = 16
"""The calls in a row that are verified, each runner on its own state."""
_FEWEST_STEPS = 3
_MOST_BYTES = 2**25
"""Of the inputs of those calls, which are stored."""


def sequence_case(
	model: nn.Module, signature: StatefulSignature, make: Callable[[int], Tensors], run: Callable[[Tensors], Case]
) -> Case:
	"""Returns a case of several calls in a row, on the inputs `make(step)`.

	`run` calls the model on inputs with no state.

	The model keeps its own state here, untouched. One that holds only a few steps, as a small cache does, gets those.
	"""
	done: list[Case] = []
	with borrowed(model, on_cpu=signature.on_cpu):
		state = _arrays(signature.initial)
		while len(done) < _FEWEST_STEPS or (len(done) < STEPS and _bytes(done, state) < _MOST_BYTES):
			try:
				case = run({name: tensor for name, tensor in make(len(done)).items() if name not in state})
			except ExportError:
				if done:
					break
				raise
			case.inputs |= state
			state = {name: case.expected[output] for output, name in signature.carried.items()}
			done.append(case)
	last = done[-1]
	last.name = f"step {len(done)} of a sequence"
	last.carried = signature.carried
	last.earlier = [case.inputs for case in done[:1] if case is not last]
	last.earlier += [{name: array for name, array in case.inputs.items() if name not in state} for case in done[1:-1]]
	return last


def _bytes(cases: Iterable[Case], state: Arrays) -> int:
	return sum(array.nbytes for case in cases for name, array in case.inputs.items() if name not in state)


def _arrays(tensors: Tensors) -> Arrays:
	return {name: to_array(tensor) for name, tensor in tensors.items()}


def in_sequence(model: nn.Module, signature: StatefulSignature, samples: Iterable[Tensors]) -> Iterator[Tensors]:
	"""Yields each sample with the state that the samples before it leave.

	Where the model fails on that state, it starts anew.
	"""
	state = signature.initial
	with borrowed(model, on_cpu=signature.on_cpu):
		for number, inputs in enumerate(samples):
			for start in (state, signature.initial):
				try:
					written = signature.run(model, copies(inputs | start, signature.device))[1]
					break
				except Exception as error:
					if start is signature.initial:
						what = f"the model fails in PyTorch on sample {number}."
						raise ExportError(what, source.of_exception(error, model), summarize(error)) from error
			yield inputs | start
			state = {name: written[output] for output, name in signature.carried.items()}
