"""The arguments of `build_engine`, read and checked before any slow work."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..errors import ExportError
from ..inputs.maker import Tensors
from ..inputs.random_state import random_state
from ..inputs.settings import Settings, read_tolerance, store_for
from ..spec.options import Precision
from ..spec.precisions import CHOICES, FORMATS, FP16, FP32, TF32, NumberFormat
from ..spec.shapes import ShapeSpace
from .earlier import earlier_export, space_within
from .interface import declared_shape, dtype_of, true_inputs
from .ranges import Declared, read_space
from .read import OnnxFile
from .samples import read_samples


@dataclass(frozen=True)
class FileRequest(Settings):
	"""The checked arguments of `build_engine`: the file, its shapes and samples, and the precision."""

	file: OnnxFile
	own_precision: NumberFormat
	declared: Declared
	space: ShapeSpace
	samples: list[Tensors]
	earlier: tuple[Files, Manifest] | None
	"""The export that the file is part of, if it is."""

	@property
	def dtypes(self) -> dict[str, str]:
		"""The dtype of each input by name."""
		return {spec.name: spec.dtype for spec in self.space.inputs}

	@property
	def source(self) -> str:
		"""The file's name and what wrote it, as the report gives them."""
		return f"{self.file.path.name}, from {self.file.writer}"

	@classmethod
	def read(cls, file: OnnxFile, files: Files, samples: Any, axes: Any, precision: Any, tolerance: Any) -> FileRequest:
		"""Checks the arguments of `build_engine`, reads the samples, and works out the shapes to build for."""
		tolerance, metric = read_tolerance(tolerance)
		earlier = earlier_export(file.path)
		inputs = true_inputs(file.model.graph)
		own = FORMATS[earlier[1].report.precision] if earlier else FP16 if _has_half(file.model) else FP32
		chosen = (
			precision if isinstance(precision, Precision) else Precision(own.name if precision is None else precision)
		)
		if chosen.keep_fp32:
			raise ExportError("`keep_fp32` names modules, and an ONNX file has none.", remedy="Lower `tolerance`.")
		if earlier and tolerance is None and metric is None and chosen.name == own.name:
			stored = earlier[1].report.tolerance
			defaults = [row.tolerance for row in (*FORMATS.values(), TF32) if row.tolerance >= own.tolerance]
			tolerance = None if stored in defaults else stored
		declared = {str(value.name): declared_shape(value) for value in inputs}
		dtypes = {str(value.name): dtype_of(value) for value in inputs}
		if earlier:
			dtypes = {spec.name: spec.dtype for spec in earlier[1].space.inputs}
		store = store_for(CHOICES[chosen.name], metric, files.main, samples)
		held = []
		with random_state():  # a DataLoader draws a seed
			for sample in read_samples(samples, dtypes, declared):
				store.add(sample) if store is not None else held.append(sample)
		shapes = [{name: tuple(tensor.shape) for name, tensor in sample.items()} for sample in held]
		if store:
			held = [{name: torch.from_numpy(array) for name, array in store[n].items()} for n in store.held()]
			shapes = store.shapes
		if earlier:
			space = space_within(earlier[1], read_space(declared, dtypes, axes, shapes) if axes else None, shapes)
		else:
			space = read_space(declared, dtypes, axes, shapes)
		return cls(CHOICES[chosen.name], {}, None, tolerance, metric, store, file, own, declared, space, held, earlier)


def _has_half(model: ir.Model) -> bool:
	values = (*model.graph.inputs, *model.graph.initializers.values())
	return any(value.dtype == ir.DataType.FLOAT16 for value in values)
