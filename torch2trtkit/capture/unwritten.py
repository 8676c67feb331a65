"""Refuses a model whose result depends on an uninitialised tensor, as from `torch.empty` or `torch.FloatTensor(n)`.

An engine has zeros there. So, often enough, has PyTorch's fresh memory, and a comparison of the two would pass.
"""

from collections.abc import Callable, Container

import torch
from torch import nn
from torch.export import ExportedProgram

from ..errors import ExportError
from ..inputs.arrays import shapes_of
from ..inputs.examples import Examples, Tensors
from ..inputs.maker import InputMaker
from ..inputs.plan import plan
from ..provenance import source
from ..spec import nesting
from ..spec.shapes import ShapeSpace
from ..torch_compat.memory import ALLOCATIONS, Allocations
from ..torch_compat.programs import all_nodes
from .model import borrowed, copies


class UnwrittenReads:
	"""Runs a model that makes uninitialised tensors with different values in them, and compares the results."""

	def __init__(self, model: nn.Module, examples: Examples, space: ShapeSpace, *, on_cpu: bool) -> None:
		self._model = model
		self._examples = examples
		self._space = space
		self._on_cpu = on_cpu
		self._passed: list[object] = []

	def refuse(self, program: ExportedProgram, traced: Tensors) -> None:
		"""Raises if such a tensor reaches a result, at the sizes of `traced` or at those that are verified.

		The model is not run unless `program`, its trace on `traced`, makes one.
		"""
		if not any(getattr(n.target, "overloadpacket", None) in ALLOCATIONS for n in all_nodes(program.graph_module)):
			return
		maker = InputMaker(self._examples.inputs, self._space)
		planned = [self._space.shapes(point.sizes) for point in plan(self._space, [], [])]
		for shapes in [shapes_of(traced), *planned]:
			if shapes not in self._passed:
				self._refuse_on({name: t.to(traced[name].device) for name, t in maker.resized(shapes).items()})
				self._passed.append(shapes)

	def _refuse_on(self, inputs: Tensors) -> None:
		lines: dict[str | None, None] = {}
		with_zeros = self._results(inputs, (), lines.setdefault)

		def changes(filled: Container[str | None]) -> bool:
			return not _same(with_zeros, self._results(inputs, filled, lambda line: None))

		if with_zeros is not None and changes(lines) and not changes(()):
			raise ExportError(
				"the model reads a tensor that it has not initialised, so its result depends on what memory held.",
				next((line for line in lines if changes([line])), next(iter(lines), None)),
				"with " + ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in inputs.items()),
				remedy="Make it with torch.zeros, or write all of it before it is read.",
			)

	def _results(
		self, inputs: Tensors, filled: Container[str | None], note: Callable[[str | None], object]
	) -> Tensors | None:
		"""Returns the model's results, or None if it raises. The lines not among `filled` make tensors of zeros."""

		def fill(tensor: torch.Tensor) -> None:
			note(line := source.running_line())
			tensor.fill_((line in filled) * (100 if tensor.is_floating_point() else 1))

		with borrowed(self._model, on_cpu=self._on_cpu):
			tensors = copies(inputs, None)
			try:
				with Allocations(fill):
					result = self._examples.signature.run(self._model, tensors)
				return nesting.flatten(nesting.describe(result, "output", set()), result, "output", {})
			except Exception:  # capture and verification say what is wrong
				return None


def _same(first: Tensors | None, second: Tensors | None) -> bool:
	try:
		torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)
	except (AssertionError, TypeError):
		return False
	return True
