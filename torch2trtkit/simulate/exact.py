"""Runs the exact form of an export's ONNX file on ONNX Runtime."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir

from ..artifact.files import Files
from ..graph.onnx_file import save_onnx
from ..passes.nms.exact import exact_form
from ..spec.limits import Limits, any_hit
from ..spec.nms import NmsSpec
from ..spec.shapes import TensorSpec
from .session import Session


def open_exact(path: Path, outputs: Sequence[TensorSpec], nms: Sequence[NmsSpec], *, rounded: bool) -> Session:
	"""Returns a session on the exact form of the graph at `path`."""
	with TemporaryDirectory(prefix="torch2trtkit-", ignore_cleanup_errors=True) as folder:
		files = Files(Path(folder, "exact.onnx"), has_engine=False)
		save_onnx(exact_form(ir.load(path, format="protobuf")), files)
		return Session(files.onnx, outputs, nms, rounded=rounded)


class FinishingSession(Session):
	"""Runs an ONNX file, and does a run again on its exact form where NMS hit one of `limits`."""

	def __init__(
		self, path: Path, outputs: Sequence[TensorSpec], nms: Sequence[NmsSpec], limits: Limits, *, rounded: bool
	) -> None:
		super().__init__(path, outputs, nms, rounded=rounded)
		self._limits = limits
		self.exact = cache(lambda: open_exact(path, outputs, nms, rounded=rounded))
		"""Returns the session on the exact form. The file must still be there at the first call."""

	def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
		"""Runs the graph, and returns its exact outputs by name."""
		outputs = super().run(inputs)
		return self.exact().run(inputs) if any_hit(self._limits, outputs) else outputs
