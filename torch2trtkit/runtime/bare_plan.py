"""Describes an engine that has no manifest, such as trtexec's or Ultralytics', from what TensorRT knows of it."""

import json

from ..artifact.files import Files
from ..artifact.manifest import Manifest, has_manifest
from ..artifact.report import Report
from ..backend.library import Environment
from ..backend.plan import Plan
from ..spec.shapes import Range, ShapeSpace, TensorSpec, default_axis_name
from ..spec.signature import Signature


def is_bare(files: Files) -> bool:
	"""Returns whether nothing shows the engine to be an export's, whose manifest may be lost or damaged."""
	if has_manifest(files) or files.vectors.exists() or files.marker.exists():
		return False
	try:
		json.loads(files.manifest.read_bytes())  # another tool's
	except (OSError, ValueError, RecursionError):
		return not files.manifest.exists()
	return True


def manifest_of(plan: Plan, here: Environment) -> Manifest:
	"""Returns a manifest by which the inputs go in order or by name, and the result is a tensor or a dict by name."""
	plan.require_plain_tensors("Build it with linear inputs and outputs, and with no input that is a shape.")
	ranges = plan.profiles()
	axes = {
		default_axis_name(name, index): (name, index)
		for name in plan.inputs
		for index, size in enumerate(plan.shape(name))
		if size is None
	}
	profiles = tuple(
		{axis: Range(*(corner[index] for corner in corners[name])) for axis, (name, index) in axes.items()}
		for corners in ranges
	)
	inputs = []
	for name in plan.inputs:
		shape = (default_axis_name(name, n) if size is None else size for n, size in enumerate(plan.shape(name)))
		inputs.append(TensorSpec(name, plan.dtypes[name], tuple(shape)))
	layouts = {name: {"kind": "tensor", "name": name} for name in plan.dtypes}
	results = [layouts[name] for name in plan.outputs]
	return Manifest(
		"built",
		ShapeSpace(tuple(inputs), profiles, dict.fromkeys(axes, 1)),
		tuple(TensorSpec(name, plan.dtypes[name], plan.shape(name)) for name in plan.outputs),
		Signature(plan.inputs, None, len(inputs), {}, {name: layouts[name] for name in plan.inputs}).to_json(),
		results[0] if len(results) == 1 else {"kind": "mapping", "keys": plan.outputs, "items": results},
		Report(here.target, "unknown", 0, 0, ""),
		here,
		capturable=True,  # a capture that fails falls back to plain launches
	)
