"""Writes a graph to an ONNX file."""

import onnx_ir as ir

from ..artifact.files import Files
from ..provenance.redact import redacted_model

_INLINE_LIMIT = 1_500_000_000
"""Weights beyond this many bytes go to a file of their own. A protobuf holds 2 GiB, graph included."""


def save_onnx(model: ir.Model, files: Files) -> None:
	"""Writes the model without the user's code and paths. Large weights go to a file of their own."""
	size = sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None)
	files.weights.unlink(missing_ok=True)
	external = files.weights.name if size > _INLINE_LIMIT else None
	with redacted_model(model):
		ir.save(model, files.onnx, format="protobuf", external_data=external, size_threshold_bytes=4096)
