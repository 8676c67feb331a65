"""The first stage for a model: finds what it carries between calls, and makes that inputs of the export."""

from collections.abc import Sequence
from dataclasses import replace

from ..artifact.files import Files
from ..capture import sizes_to_trace
from ..capture.reference.steps import in_sequence
from ..capture.state.find_state import State, find_state
from ..capture.state.stateful import StatefulSignature, with_state
from ..inputs.arrays import to_tensors
from ..inputs.examples import Examples
from ..inputs.maker import InputMaker
from ..inputs.sample_store import SampleStore
from ..inputs.settings import store_for
from ..spec.shapes import Shapes
from .request import Request


def first_probes(request: Request) -> list[Shapes]:
	"""Returns the shapes at which to look for state first.

	One differs from the example's on every dynamic axis that allows it, which shows a state that follows a size. Those
	of the first trace are among them, as the search would else start again after it.
	"""
	space = request.space
	profile, sizes = space.locate(request.examples.shapes[0], "")
	other = {
		axis: next((n for n in space.values(axis, profile) if n and n != size), size) for axis, size in sizes.items()
	}
	traced = sizes_to_trace(space, sizes)
	is_enough = all(traced[axis] != size for axis, size in sizes.items())
	return unprobed(request, [], [space.shapes(one) for one in ([traced] if is_enough else [other, traced])])


def unprobed(request: Request, probed: Sequence[Shapes], candidates: Sequence[Shapes]) -> list[Shapes]:
	"""Returns the `candidates` that are neither the example's shapes nor among `probed`."""
	known: list[Shapes] = [request.examples.shapes[0], *probed]
	for candidate in candidates:
		if (shapes := {name: tuple(candidate[name]) for name in known[0]}) not in known:
			known.append(shapes)
	return known[1 + len(probed) :]


def state_of(request: Request, probes: Sequence[Shapes]) -> State:
	"""Finds the model's state by calling it on the example and at the shapes of `probes`."""
	maker = InputMaker(request.examples.inputs, request.space)
	return find_state(request.model, request.examples, [maker.resized(shapes) for shapes in probes])


def with_state_inputs(request: Request, state: State, files: Files) -> Request:
	"""Returns the request with the state among its inputs. Samples to calibrate on are taken as calls in a row."""
	if not state:
		return request
	examples, space = with_state(request.examples, request.space, state)
	signature = examples.signature
	store = request.store
	assert isinstance(signature, StatefulSignature)
	if isinstance(request.store, SampleStore) and request.store and signature.carried:
		store = store_for(request.precision, request.metric, files.main.parent)
		assert store is not None
		for tensors in in_sequence(
			request.model, signature, (to_tensors(one, examples.inputs[0]) for one in request.store)
		):
			store.add(tensors)
		held = [to_tensors(store[number], examples.inputs[0]) for number in store.held()]
		examples = Examples(signature, [examples.inputs[0], *held])
	return replace(request, examples=examples, space=space, store=store)
