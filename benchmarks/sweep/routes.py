"""The two ways to an engine. Each raises if the model does not convert, and otherwise returns what it measured."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import torch2trtkit

from .models import Entry

TOLERANCE = 0.01
_OUTLIERS = 8
_FILL = 1e30
"""Larger values stand for infinity, and would drown the others."""


def error_of(actual: Tensor, expected: Tensor) -> float:
	"""Returns the difference's norm over the output's, or an eighth of the ratio of their peaks if that is more."""
	if actual.shape != expected.shape:
		raise AssertionError(f"an output has the shape {list(actual.shape)}, not {list(expected.shape)}")
	exact = expected.abs() > _FILL if expected.is_floating_point() else torch.ones_like(expected, dtype=torch.bool)
	torch.testing.assert_close(actual[exact], expected[exact])
	wanted = expected[~exact].double()
	difference = actual[~exact].double() - wanted
	if not difference.any():
		return 0.0
	overall = difference.norm() / wanted.norm()
	return float(overall.maximum(difference.abs().max() / wanted.abs().max() / _OUTLIERS).nan_to_num(torch.inf))


@torch.no_grad()
def _unseen_error(model: nn.Module, entry: Entry, run: Callable[..., Any]) -> float:
	"""Compares `run` with the model on inputs that the export never had, and raises beyond the tolerance."""
	torch.manual_seed(1)
	errors = []
	for arguments in entry.unseen():
		results = (run(**arguments), model(**arguments))
		sides = ([leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)] for result in results)
		errors += [error_of(actual, expected) for actual, expected in zip(*sides, strict=True)]
	if max(errors) > TOLERANCE:
		raise AssertionError(f"the error on unseen inputs is {max(errors):.2g}")
	return max(errors)


def ours(entry: Entry, folder: Path) -> dict[str, Any]:
	"""Exports in fp16 with torch2trtkit, and compares its ONNX file with the model."""
	model = entry.model()
	path = folder / "model.engine"
	report = torch2trtkit.export_engine(
		model,
		(),
		path,
		kwargs=entry.example(),
		dynamic_axes=entry.dynamic_axes,
		precision="fp16",
		target="rtx",
		build=torch2trtkit.BuildOptions(progress=False, cache=False),
	).report
	error = _unseen_error(model, entry, torch2trtkit.load_onnx(path))
	return {"error": error, "layers": report.layers, "stages": report.seconds}


def plain(entry: Entry, folder: Path) -> dict[str, Any]:
	"""Exports in fp32 with torch.onnx.export, compares that file with the model, and builds it."""
	model = entry.model()
	path = str(folder / "model.onnx")
	dynamic = {name: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for name, axes in entry.dynamic_axes.items()}
	dynamic_shapes = dynamic | dict.fromkeys(entry.constants)
	torch.onnx.export(model, (), path, kwargs=entry.example(), dynamic_shapes=dynamic_shapes, verbose=False)
	session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

	def run(**arguments: Any) -> list[Tensor]:
		feed = {name: arguments[name].numpy() for name in entry.inputs}
		return list(map(torch.from_numpy, session.run(None, feed)))

	error = _unseen_error(model, entry, run)
	_build(path, entry)
	return {"error": error}


def _build(path: str, entry: Entry) -> None:
	import tensorrt_rtx as trt

	logger = trt.Logger(trt.Logger.ERROR)
	builder = trt.Builder(logger)
	network = builder.create_network(0)
	config = builder.create_builder_config()
	parser = trt.OnnxParser(network, logger)
	if not parser.parse_from_file(path):
		raise RuntimeError(f"the parser refused it: {parser.get_error(0)}")
	profile = builder.create_optimization_profile()
	for name, given in entry.inputs.items():
		shapes = ([getattr(axis, corner, axis) for axis in given.shape] for corner in ("min", "opt", "max"))
		profile.set_shape(name, *shapes)
	config.add_optimization_profile(profile)
	if builder.build_serialized_network(network, config) is None:
		raise RuntimeError("the build failed")


ROUTES = {"ours": ours, "plain": plain}
