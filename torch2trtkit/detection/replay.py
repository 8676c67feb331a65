"""Replays what follows the detectors of a stored export, whose model is not at hand."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.vectors import Arrays, Case


def add_replays(cases: Sequence[Case], files: Files, manifest: Manifest) -> None:
	"""Gives each case a `replay` on the rest of the ONNX file, which was held against PyTorch's at the export."""
	names = [name for spec in manifest.report.nms if spec.detector for name in spec.own_outputs]
	if not names:
		return
	import onnx_ir as ir

	from ..graph import edit
	from ..graph.onnx_file import save_onnx
	from ..passes.nms.poison import remove_poison
	from ..passes.tidy import tidy
	from ..simulate.session import Session

	manifest.check(files, "onnx", "weights")
	model = ir.load(files.onnx, format="protobuf")
	remove_poison(model)
	graph = model.graph
	for output in [value for value in graph.outputs if value.name in names]:
		graph.outputs.remove(output)
		graph.inputs.append(given := ir.val(f"given.{output.name}", output.dtype))
		# In half precision, the rest of the graph may read the value before its cast.
		for value in {output, edit.behind(output, {"Identity"}), edit.behind(output, {"Cast", "Identity"})}:
			cast = edit.Builder(graph[0]).cast(given, value.dtype or ir.DataType.FLOAT)
			for user, index in list(value.uses()):
				user.replace_input_with(index, cast)
	tidy(model)
	with tempfile.TemporaryDirectory() as folder:
		save_onnx(model, rest := Files(Path(folder, "rest.onnx"), has_engine=False))
		session = Session(rest.onnx, manifest.outputs, manifest.report.nms, rounded=True)

	def replay(inputs: Arrays, outputs: Arrays) -> Arrays:
		return session.run(inputs | {f"given.{name}": outputs[name] for name in names})

	for case in cases:
		case.replay = partial(replay, case.inputs)
