"""The pipeline from an ONNX file: read, repair, lower, precision, check, build, check the engine, write."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..artifact.files import Files, PathLike
from ..artifact.ownership import require_build_files
from ..artifact.result import Export
from ..artifact.staging import staged
from ..backend.options import BuildOptions
from ..backend.stages import shown, stage
from ..engine.builder import choose_builder, read_options
from ..foreign.read import read_onnx
from ..foreign.repair import inline_and_label, repairing
from ..foreign.request import FileRequest
from ..spec.axes import DynamicAxes
from ..spec.options import Metric
from .attempts import attempts
from .finish import finish, require_possible
from .prepare_file import prepare_file
from .stopwatch import READING
from .turns import one_at_a_time
from .unchecked import build_unchecked, plugin_node


@one_at_a_time()
def build_engine(
	onnx_path: PathLike,
	path: PathLike,
	*,
	samples: Iterable[Any] = (),
	dynamic_axes: DynamicAxes | None = None,
	precision: str | None = None,
	target: str | None = None,
	tolerance: float | Metric | None = None,
	build: BuildOptions | None = None,
) -> Export:
	"""Builds any ONNX file into an engine at `path`, verified against ONNX Runtime on the untouched file.

	The file of an export, with its manifest and test vectors beside it, keeps its shapes and its reference, PyTorch.

	Args:
		onnx_path: It is never changed. `report.repairs` lists what differs in the copy beside the engine.
		path: The engine file.
		samples: Real inputs to verify and calibrate on: each a dict by input name, a tuple, or one array or tensor.
		dynamic_axes: As for `export_engine`, by the file's input names. Every dynamic size needs a range or samples.
		precision: As for `export_engine`. The default is the file's own.
		target: As for `export_engine`, as are `tolerance` and `build`.

	Raises:
		ExportError: With the cause and a remedy. The files of an earlier export are left as they were.
	"""
	files = Files(Path(path), has_engine=True)
	options = read_options(build)
	require_build_files(options)
	with shown(options.progress), stage(READING):
		file = read_onnx(Path(onnx_path))
		files.require_apart(file.parts)
		request = FileRequest.read(file, files, samples, dynamic_axes, precision, tolerance)
		builder, chosen = choose_builder(target, options)
	require_possible(request.precision, builder, chosen, options)
	with shown(options.progress), staged(files) as scratch:
		if not request.earlier:
			with repairing():
				inline_and_label(file.model)
			if node := plugin_node(file.model, options):
				return Export.of(files, build_unchecked(request, node, chosen, scratch, builder, options))
		for attempt in attempts(prepare_file(request, chosen, scratch), scratch, builder, options):
			with attempt.guard:
				manifest = finish(attempt.check(), scratch, builder, attempt.options)
				break
	return Export.of(files, manifest)
