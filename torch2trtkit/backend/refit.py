"""Gives a refittable engine the weights of another ONNX file with the same graph. Runs in the worker."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import ExportError
from . import cuda
from .builder import parse
from .library import Library
from .plan import Plan

_WEIGHT_ATTRIBUTES = {
	"CONSTANT": ("IConstantLayer", {"CONSTANT": "weights"}),
	"CONVOLUTION": ("IConvolutionLayer", {"KERNEL": "kernel", "BIAS": "bias"}),
	"DECONVOLUTION": ("IDeconvolutionLayer", {"KERNEL": "kernel", "BIAS": "bias"}),
	"FULLY_CONNECTED": ("IFullyConnectedLayer", {"KERNEL": "kernel", "BIAS": "bias"}),
	"SCALE": ("IScaleLayer", {"SCALE": "scale", "SHIFT": "shift"}),
}
"""For each type of layer, its class and the attribute that holds the weights of each role."""


def refit(library: Library, job: Mapping[str, Any]) -> dict[str, Any]:
	"""Loads the engine `job["previous"]`, gives it the weights of `job["onnx"]`, and writes `job["engine"]`."""
	trt = library.trt
	log = library.log
	here = library.environment()
	cuda.activate(0)
	plan = Plan(Path(job["previous"]).read_bytes(), here, "the cached engine")
	refitter = trt.Refitter(plan.engine, library.logger)
	if hasattr(trt, "OnnxParserRefitter"):
		reader = trt.OnnxParserRefitter(refitter, library.logger)
		given = reader.refit_from_file(job["onnx"])
	else:  # the parser folds and transposes weights, so they are taken from its layers
		parsed = parse(library, job)  # which owns their memory
		given = _set_from_layers(trt, refitter, parsed.network)
	if not given or refitter.get_missing_weights() or not refitter.refit_cuda_engine() or log.errors:
		raise ExportError(f"{here.library} could not refit the engine.", *list(log.errors)[:3])
	Path(job["engine"]).write_bytes(plan.engine.serialize())
	return {"notes": [], "cannot_run": None}


def _set_from_layers(trt: Any, refitter: Any, network: Any) -> bool:
	layers = {layer.name: layer for layer in map(network.get_layer, range(network.num_layers))}
	for name, role in zip(*refitter.get_all()):
		layer = layers[name]
		kind, attributes = _WEIGHT_ATTRIBUTES[layer.type.name]
		layer.__class__ = getattr(trt, kind)
		if not refitter.set_weights(name, role, getattr(layer, attributes[role.name])):
			return False
	return True
