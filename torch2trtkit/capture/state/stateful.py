"""Calls a model that has state as a function: the state goes in as inputs, and comes out as outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ...errors import ExportError
from ...inputs.arrays import to_array
from ...inputs.examples import Examples, Tensors, dtype_name
from ...spec.shapes import ShapeSpace, TensorSpec
from ...spec.signature import Signature
from ...spec.state import StateSpec, encode
from .. import attributes
from ..attributes import Path
from .find_state import State


@dataclass(frozen=True)
class StatefulSignature(Signature):
	"""A signature whose calls also take and return the model's state."""

	specs: tuple[StateSpec, ...] = ()
	places: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
	"""The attributes that hold each input of state."""
	initial: Tensors = field(default_factory=dict)
	device: torch.device | None = None
	"""The CPU if the model runs there, where a step past the end of a cache is an error and leaves the GPU usable."""

	@property
	def on_cpu(self) -> bool:
		"""Returns whether the model is run on the CPU."""
		return self.device is not None and self.device.type == "cpu"

	@property
	def carried(self) -> dict[str, str]:
		"""Maps each output that is the next call's input to that input."""
		return {spec.output: spec.input for spec in self.specs if spec.kind == "attribute"}

	def run(self, model: Callable[..., Any], tensors: Mapping[str, torch.Tensor]) -> tuple[Any, Tensors]:
		"""Calls the model, and returns its result and the new state.

		Without state in `tensors`, the model uses and keeps its own.
		"""
		changed = {spec.input for spec in self.specs}
		given = {name: tensor.clone() if name in changed else tensor for name, tensor in tensors.items()}
		lent = [
			(path, attributes.get(path), name) for name in given if name in self.places for path in self.places[name]
		]
		arguments = self.arguments_with(given)
		try:
			for path, _, name in lent:
				attributes.put(path, given[name])
			value = self.apply(model, arguments)
			state = {spec.output: self._new_value(spec, tensors, given, arguments) for spec in self.specs}
			return value, state | self.new_caches(arguments)
		finally:
			for path, own, _ in lent:
				if attributes.get(path) is not None:
					attributes.put(path, own)

	def _new_value(
		self, spec: StateSpec, tensors: Mapping[str, torch.Tensor], given: Tensors, arguments: Any
	) -> torch.Tensor:
		if spec.kind == "replaced":
			new = arguments
			for key in self.keys_of(spec.input):
				new = new[key] if isinstance(new, Mapping | list | tuple) else getattr(new, key)
			return new.clone()
		if spec.kind == "written":
			new = given[spec.input]
			old = tensors[spec.input]
		else:
			new, *others = map(attributes.get, self.places[spec.input])
			old = self.initial[spec.input]
			if any(other is not new for other in others):
				raise ExportError(
					f"the model writes into {spec.input}, which several attributes hold, and replaces one of them.",
					remedy="Give each attribute a tensor of its own.",
				)
		if not isinstance(new, torch.Tensor) or new.dtype != old.dtype or new.shape != old.shape:
			raise ExportError(
				f"the model changes the shape or the dtype of {spec.input}, which it also writes.",
				remedy="Keep it in a tensor of one shape and dtype, or pass it in and return its new value.",
			)
		return new.reshape(old.shape).clone()


def with_state(examples: Examples, space: ShapeSpace, state: State) -> tuple[Examples, ShapeSpace]:
	"""Returns the examples and their shapes with the model's state, at its present values, as further inputs."""
	taken = set(examples.inputs[0])

	def unused(name: str) -> str:
		while name in taken:
			name += "_"
		taken.add(name)
		return name

	places = {unused(f"state.{name}"): paths for name, paths in state.attributes.items()}
	initial = {name: attributes.get(paths[0]).detach().clone() for name, paths in places.items()}
	inputs = tuple(TensorSpec(name, dtype_name(name, t), tuple(t.shape)) for name, t in initial.items())
	specs = [StateSpec(name, unused(f"{name}.next"), "attribute", encode(to_array(t))) for name, t in initial.items()]
	specs += [StateSpec(name, unused(f"{name}.next"), "written") for name in state.written]
	specs += [StateSpec(name, unused(f"{name}.next"), "replaced") for name in state.replaced]
	plain = examples.signature.to_json()
	device = torch.device("cpu") if state.on_cpu else next(iter(examples.inputs[0].values())).device
	signature = StatefulSignature(**plain, specs=tuple(specs), places=places, initial=initial, device=device)
	extended = Examples(signature, [tensors | initial for tensors in examples.inputs])
	return extended, replace(space, inputs=(*space.inputs, *inputs))
