"""Finds the module in which ONNX Runtime first parts from PyTorch.

What enters and leaves each module in PyTorch is set against the values that cross a module's border in the graph.
Fused layers leave some of those without a partner, so a value is at fault only if nothing that follows from it matches.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from ...artifact.vectors import Case
from ...compare.difference import difference
from ...errors import VerificationError, summarize
from ...inputs.examples import Examples
from ...provenance import source
from ...simulate.pieces import ancestors, run_for, smallest_failure
from ...torch_compat.eager import ordered_ties, write_count
from ...torch_compat.pytree import tree_leaves
from ..model import borrowed

_Recorded = dict[tuple[int, ...], list[np.ndarray]]


@contextmanager
def naming_the_module(model: nn.Module, examples: Examples, graph: ir.Model, cases: Sequence[Case]) -> Iterator[None]:
	"""Adds to a `VerificationError` from the block the module in which the graph first differs from PyTorch."""
	try:
		yield
	except VerificationError as error:
		if failure := smallest_failure(error.checks, cases):
			case, check = failure
			try:
				error.add(_locate(_record(model, examples, case), graph, case, check.output, check.tolerance))
			except Exception as problem:  # which must not hide the mismatch
				error.add(f"The search for where the values first part failed: {summarize(problem)}")
		raise


def _record(model: nn.Module, examples: Examples, case: Case) -> _Recorded:
	"""By shape."""
	recorded: _Recorded = defaultdict(list)
	last: dict[int, tuple[torch.Tensor, int]] = {}

	def keep(module: nn.Module, *values: Any) -> None:
		for tensor in tree_leaves(values):
			if not isinstance(tensor, torch.Tensor) or tensor.is_nested or tensor.is_complex():
				continue
			if id(tensor) not in last or last[id(tensor)][1] != write_count(tensor):
				last[id(tensor)] = tensor, write_count(tensor)
				recorded[tuple(tensor.shape)].append(tensor.to("cpu", torch.float32, copy=True).numpy())

	with borrowed(model), ordered_ties(), ExitStack() as hooks:
		for module in model.modules():
			hooks.enter_context(module.register_forward_pre_hook(keep, with_kwargs=True))
			hooks.enter_context(module.register_forward_hook(keep))
		inputs = {name: torch.tensor(case.inputs[name]).to(t) for name, t in examples.inputs[0].items()}
		examples.signature.call(model, inputs)
	return recorded


def _locate(recorded: _Recorded, model: ir.Model, case: Case, output: str, tolerance: float) -> str | None:
	(end,) = (value for value in model.graph.outputs if value.name == output)
	nodes = ancestors(model.graph, [end])
	borders = [value for node in nodes for value in node.outputs if _crosses(value) and value is not end]
	with tempfile.TemporaryDirectory() as folder:
		arrays = run_for(model, borders, case.inputs, Path(folder)) if borders else {}
	known = {value: arrays[value].astype(np.float32) for value in borders if arrays[value].shape in recorded}
	matched = [value for value, array in known.items() if _matches(array, recorded[array.shape], tolerance)]
	# Zeros, say, match whatever led to them.
	sound = set(ancestors(model.graph, [value for value in matched if known[value].size and np.ptp(known[value])]))
	first = next((value for value in known if value not in matched and value.producer() not in sound), end)
	suspects = [node for node in ancestors(model.graph, [first]) if node not in sound]
	if not suspects:
		return None
	modules = set.intersection(*(set(source.modules_of(node)) for node in suspects))
	module = max(modules, key=len)
	lines = list(dict.fromkeys(line for node in suspects for line in source.of_node(node, "the model").splitlines()))
	shown = lines if len(lines) <= 6 else [*lines[:3], f"({len(lines) - 5} more)", *lines[-2:]]
	place = f"module {module}" if module else "the model's own forward"
	return "\n  ".join([f"On {case.name}, the values first part in {place}, at{' one of' * (len(lines) > 1)}:", *shown])


def _crosses(value: ir.Value) -> bool:
	producer = value.producer()
	assert producer is not None
	return any(source.modules_of(user) != source.modules_of(producer) for user in value.consumers())


def _matches(array: np.ndarray, partners: Iterable[np.ndarray], tolerance: float) -> bool:
	step = max(array.size // 64, 1)
	errors = [(np.nan_to_num(np.abs(array.flat[::step] - one.flat[::step])).sum(), one) for one in partners]
	closest = sorted(errors, key=lambda found: found[0])[:3]
	return any((error := difference(one, array)[0]) is not None and error <= tolerance for _, one in closest)
