"""An engine on the worker's GPU, with memory from the driver."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import cuda, library
from .plan import Allocate, Context, Plan
from .plan_header import read_plan


def open_plan(request: Mapping[str, Any]) -> Plan:
	"""Deserializes the request's engine on the first GPU. Raises if it cannot run there."""
	path = Path(request["engine"])
	built = library.Environment(**request["built"])
	blob = read_plan(path)
	library.require_runnable(built, blob, path.name)
	cuda.activate(0)
	return Plan(blob, built, path.name)


def stored_inputs(request: Mapping[str, Any], number: int) -> dict[str, np.ndarray]:
	"""Reads the input arrays of the request's case `number`, by name."""
	with np.load(request["cases"][number]) as archive:
		return {name: archive[f"arr_{index}"] for index, name in enumerate(request["inputs"][number])}


def run(request: Mapping[str, Any]) -> dict[str, Any]:
	"""Runs the engine on each case of the request, writes the outputs to its result files, and returns their names."""
	plan = open_plan(request)
	runner = Runner(plan)
	state: dict[str, np.ndarray] = {}
	for number, profile in enumerate(request["profiles"]):
		runner.load(profile, {**state, **stored_inputs(request, number)})
		runner.enqueue()
		outputs = runner.outputs()
		state = {name: outputs[output] for output, name in request["carried"].items()}
		np.savez(request["results"][number], *(outputs[name] for name in plan.outputs))
	return {"outputs": plan.outputs}


def describe(request: Mapping[str, Any]) -> dict[str, Any]:
	"""Returns the inputs, outputs and optimization profiles of the request's engine."""
	plan = open_plan(request)

	def tensor(name: str) -> dict[str, Any]:
		return {"name": name, "dtype": plan.dtypes[name], "shape": plan.shape(name)}

	return {
		"inputs": list(map(tensor, plan.inputs)),
		"outputs": list(map(tensor, plan.outputs)),
		"profiles": plan.profiles(),
	}


class Runner:
	"""Runs an engine on numpy arrays, with an execution context, a stream and device buffers of its own."""

	def __init__(self, plan: Plan, allocate: Allocate = cuda.Memory, *, replays: bool = False) -> None:
		self._plan = plan
		self.stream = cuda.Stream()
		self.context = Context(plan, cuda.Memory(plan.scratch_bytes), allocate, replays=replays)
		self._buffers: dict[str, cuda.Memory] = {}
		self._shapes: dict[str, tuple[int, ...]] = {}

	def load(self, profile: int, arrays: Mapping[str, np.ndarray]) -> None:
		"""Selects the profile, uploads the inputs, and allocates the outputs."""
		plan = self._plan
		inputs = {name: np.array(arrays[name], plan.dtypes[name], order="C") for name in plan.inputs}
		self._shapes = self.context.reshape(
			profile, {n: array.shape for n, array in inputs.items()}, self.stream.handle
		)
		self._buffers = {name: cuda.Memory(array.nbytes) for name, array in {**inputs, **self._empty()}.items()}
		for name, array in inputs.items():
			self._buffers[name].upload(array, self.stream)
		self.context.bind(self._buffers)

	def enqueue(self) -> None:
		"""Starts a run on the inputs that were loaded."""
		for name, (memory, shape) in self.context.enqueue(self.stream.handle).items():
			self._buffers[name] = memory
			self._shapes[name] = shape

	def outputs(self) -> dict[str, np.ndarray]:
		"""Waits for the run, and returns its outputs as arrays by name."""
		self.stream.synchronize()
		arrays = self._empty()
		for name, array in arrays.items():
			self._buffers[name].download(array)
		return arrays

	def _empty(self) -> dict[str, np.ndarray]:
		return {name: np.empty(shape, self._plan.dtypes[name]) for name, shape in self._shapes.items()}
