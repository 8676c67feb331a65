"""An ONNX file that an export wrote, perhaps on another machine. Its manifest and test vectors still hold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest, export_of
from ..errors import ExportError
from ..graph.edit import infer_shapes
from ..passes import plugins
from ..passes.fences import is_unfenced
from ..passes.limits import beyond_limits
from ..passes.overflow import needs_overflow_output
from ..passes.workarounds import avoid_flaws
from ..spec.precisions import FORMATS, NumberFormat
from ..spec.shapes import Range, Shapes, ShapeSpace
from ..spec.targets import Target


def earlier_export(path: Path) -> tuple[Files, Manifest] | None:
	"""Returns the files and the manifest of the export that wrote `path`.

	Returns None if there is no such export, or if it has no test vectors. Raises if its files were altered.
	"""
	if (export := export_of(path)) is None:
		return None
	files, manifest = export
	checked = "vectors" in manifest.files  # a file with a plugin has none
	try:
		manifest.check(files, "onnx", "weights", *(["vectors"] if checked else []))
	except ExportError as error:
		remedy = f"{error.remedy} To build the ONNX file on its own, copy it under another name."
		raise ExportError(error.what, remedy=remedy) from None
	return export if checked else None


def space_within(manifest: Manifest, asked: ShapeSpace | None, samples: Sequence[Shapes]) -> ShapeSpace:
	"""Returns the export's shape space, narrowed to the ranges of `asked`.

	Raises if those or a sample lie outside the export's ranges, where the graph may differ from the model unseen.
	"""
	space = manifest.space
	remedy = "Leave the shapes out to get those of the export, or export the model again."
	if asked is not None:
		profiles = []
		for number in range(len(asked.profiles)):
			corners = [space.locate(asked.shapes(asked.corner(number, which)), remedy)[1] for which in Range._fields]
			profile = {axis: Range(*(sizes[axis] for sizes in corners)) for axis in space.axes}
			if not any(
				all(p[a].min <= r.min and r.max <= p[a].max for a, r in profile.items()) for p in space.profiles
			):
				raise ExportError("these shapes span several profiles of the export.", *space.summary(), remedy=remedy)
			profiles.append(profile)
		space = replace(space, profiles=tuple(profiles))
	for number, shapes in enumerate(samples):
		space.locate(shapes, f"Leave sample {number} out.")
	return space


def fits(model: ir.Model, manifest: Manifest, target: Target) -> bool:
	"""Returns whether `target` reads the graph as it is, though it may have been written for another."""
	if target.needs_fences and is_unfenced(model):
		return False
	graph = plugins.for_tensorrt(model).clone()
	opset = model.opset_imports[""]
	infer_shapes(graph)
	if not target.int64 and needs_overflow_output(graph):
		return False
	if opset > target.max_opset or (
		not target.nms_plugin and any(spec.form == "plugin" for spec in manifest.report.nms)
	):
		return False
	for node in graph.graph.all_nodes():
		if node.op_type in target.decomposed or (node.op_type in target.outdated and node.attributes):
			return False
	return not (any(beyond_limits(graph, target, opset)) or avoid_flaws(graph, target.flaws))


def own_precision(manifest: Manifest) -> NumberFormat:
	"""Returns the precision whose tolerance the export was held to. That of TF32 comes back only with TF32."""
	report = manifest.report
	return next((row for row in FORMATS.values() if row.tolerance == report.tolerance), FORMATS[report.precision])
