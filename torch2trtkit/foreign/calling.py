"""How the engine of a file is called: by position or input name. It returns a tensor, or a dict by output name."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from ..artifact.vectors import Case
from ..passes.sizes import waits_for_the_gpu
from ..spec.shapes import ShapeSpace, TensorSpec
from ..spec.signature import Signature


def call_layout(space: ShapeSpace, outputs: tuple[TensorSpec, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
	"""Returns the signature and the layout of the result for a file's engine, as the manifest stores them."""
	arguments = {spec.name: {"kind": "tensor", "name": spec.name} for spec in space.inputs}
	signature = Signature(list(arguments), None, len(arguments), {}, arguments)
	items = [{"kind": "tensor", "name": spec.name} for spec in outputs]
	several = {"kind": "mapping", "keys": [spec.name for spec in outputs], "items": items}
	return signature.to_json(), several if items[1:] else items[0]


def output_specs(model: ir.Model, dtypes: dict[str, str], cases: Sequence[Case]) -> tuple[TensorSpec, ...]:
	"""Returns the name, dtype and shape of each output, from the reference's results.

	A size is fixed if it was the same in every case. Where sizes can depend on the data, shape inference must have
	found it fixed too.
	"""
	from_data = waits_for_the_gpu(model)
	specs = []
	for value, (name, dtype) in zip(model.graph.outputs, dtypes.items(), strict=True):
		seen = [set(sizes) for sizes in zip(*(case.expected[name].shape for case in cases))]
		inferred = value.shape if value.shape is not None and len(value.shape) == len(seen) else [None] * len(seen)
		shape = tuple(
			min(sizes) if len(sizes) == 1 and (isinstance(size, int) or not from_data) else None
			for sizes, size in zip(seen, inferred)
		)
		specs.append(TensorSpec(name, dtype, shape))
	return tuple(specs)
