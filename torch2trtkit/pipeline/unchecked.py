"""A file with a TensorRT plugin in it. Nothing else can run it, so it is built as it is, and never called verified."""

from dataclasses import replace

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..engine.build import BuildJob, build_plan
from ..engine.cache import EngineCache
from ..errors import ExportError
from ..foreign.batch import stated_batch
from ..foreign.calling import call_layout
from ..foreign.interface import declared_shape, dtype_of, mend_interface
from ..foreign.repair import unknown_nodes
from ..foreign.request import FileRequest
from ..graph.edit import infer_shapes
from ..graph.onnx_file import save_onnx
from ..passes.limits import beyond_limits, refuse
from ..passes.tidy import tidy
from ..passes.workarounds import avoid_flaws
from ..provenance import source
from ..spec.shapes import TensorSpec
from ..spec.targets import LOWEST_OPSET, Target
from .results import Converted, Opset, Results
from .stopwatch import Stopwatch

_OF_ONNX_RUNTIME = ("ai.onnx.", "com.microsoft")


def plugin_node(model: ir.Model, options: BuildOptions) -> ir.Node | None:
	"""Returns the first node that is not standard ONNX if all such nodes may be TensorRT plugins, or else None."""
	nodes = list(unknown_nodes(model))
	given = options.plugins and not any(node.domain.startswith(_OF_ONNX_RUNTIME) for node in nodes)
	return nodes[0] if nodes and (given or all(node.op_type.endswith("_TRT") for node in nodes)) else None


def build_unchecked(
	request: FileRequest, node: ir.Node, target: Target, files: Files, builder: Environment, options: BuildOptions
) -> Manifest:
	"""Builds the file with only its interface mended, and leaves the files of the export in `files`."""
	graph = request.file.model
	space = request.space
	cause = f"ONNX Runtime cannot run the plugin {node.op_type}, so there is no reference"
	opset = Opset(graph.opset_imports[""], graph.ir_version, "as in the file")
	changed = request.precision != request.own_precision or stated_batch(request.declared, space)
	if changed or opset.number > target.max_opset:
		raise ExportError(
			f"{cause}, and the file's precision, batch size and opset cannot be changed without one.",
			source.of_node(node),
			remedy="Build it with no precision and its own shapes, or export the model with export_engine.",
		)
	repairs = mend_interface(graph)
	for value, spec in zip(graph.graph.inputs, space.inputs):
		value.shape = ir.Shape(spec.shape)
	infer_shapes(graph)
	refuse(list(beyond_limits(graph, target, opset.number)), target)
	if opset.number >= LOWEST_OPSET and avoid_flaws(graph, target.flaws):
		tidy(graph)
		repairs.append(f"the forms that {target} gets wrong are written in others")
	outputs = tuple(
		TensorSpec(str(v.name), dtype_of(v), tuple(s if isinstance(s, int) else None for s in declared_shape(v) or ()))
		for v in graph.graph.outputs
	)
	save_onnx(graph, files)
	signature, result = call_layout(space, outputs)
	own = request.own_precision
	converted = Converted(graph, opset, space, outputs, signature, result, own, source=request.source, repairs=repairs)
	stopwatch = Stopwatch()
	with stopwatch.timing("build"):
		built = build_plan(graph, files, BuildJob(space.corners(), builder, options), EngineCache(builder, options))
	built = replace(built, not_run=f"{cause}: NOTHING WAS VERIFIED", capturable=False)
	return Results(request, target, stopwatch, converted, built=built).manifest().write_with_checksums(files)
