"""Measures activations on the samples, one sample at a time, and chooses where quantization clips each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..passes.tidy import tidy
from .feedback import PatchCovariances, has_small_patches, window

_DRAWN = 2**17
"""Elements of each activation that leave ONNX Runtime for each sample. Whole activations would take gigabytes."""
_SHIFT = 17
"""A bin is the leading bits of a float32: 64 bins to each power of two, whatever the range turns out to be."""
_CENTRES = ((np.arange(255 << 23 - _SHIFT, dtype=np.uint32) << _SHIFT) + (1 << _SHIFT - 1)).view(np.float32)


@dataclass(frozen=True)
class Calibration:
	"""Holds what calibration measured, by the name of each activation."""

	limits: Mapping[str, float] = field(default_factory=dict)
	"""Where quantization clips it."""
	peaks: Mapping[str, np.ndarray] = field(default_factory=dict)
	"""The largest magnitude of each channel, for the inputs of convolutions and linear layers."""
	means: Mapping[str, np.ndarray] = field(default_factory=dict)
	sizes: Mapping[str, int] = field(default_factory=dict)
	"""Its elements, over all samples."""
	patches: PatchCovariances = field(default_factory=PatchCovariances)
	gains: Mapping[str, np.ndarray] = field(default_factory=dict)

	def scaled(self, gains: Mapping[str, np.ndarray]) -> Calibration:
		"""Returns the calibration of a graph in which those activations' channels are multiplied by `gains`."""
		peaks, means = ({name: known[name] * gains[name] for name in gains} for known in (self.peaks, self.means))
		limits = {name: float(array.max()) for name, array in peaks.items()}
		limits = {**self.limits, **limits}
		return replace(self, limits=limits, peaks={**self.peaks, **peaks}, means={**self.means, **means}, gains=gains)


class Histograms:
	"""Collects the magnitudes of the named values, from runs of the graph `probed`."""

	def __init__(self, model: ir.Model, names: Collection[str], int8_layers: Collection[str] = ()) -> None:
		self.probed = model.clone()
		self.peaks = dict.fromkeys(names, 0.0)
		self._counts = {name: np.zeros(len(_CENTRES)) for name in names}
		self._channel_peaks: dict[str, np.ndarray] = {}
		self._sums: dict[str, np.ndarray] = {}
		self._rows: dict[str, int] = defaultdict(int)
		self._sizes: dict[str, int] = defaultdict(int)
		graph = self.probed.graph
		values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
		places = edit.Builder(graph[0]).constant(np.random.default_rng(0).integers(2**40, size=_DRAWN))
		outputs = []
		for name in names:
			op = edit.Builder(values[name].consumers()[0])
			flat = op("Reshape", values[name], [-1])
			flat = op("Abs", op("Concat", flat, op.number([0]), axis=0))  # never empty
			outputs.append(size := _named(op("Size", flat), f"{name}.size", ir.DataType.INT64))
			drawn = op("Gather", flat, op("Mod", places, size))
			outputs.append(_named(op("Concat", op("ReduceMax", flat), drawn, axis=0), f"{name}.drawn"))
			outputs += _by_channel(op, values[name])
		layers = {node.name: node for node in model.graph if node.name in int8_layers and has_small_patches(node)}
		self._patches = PatchCovariances(layers.values())
		outputs += [_named(window(node), f"{node.name}.window") for node in list(graph) if node.name in layers]
		graph.outputs.clear()
		graph.outputs.extend(outputs)
		tidy(self.probed)

	def observe(self, outputs: Mapping[str, np.ndarray]) -> bool:
		"""Adds the outputs of one run. Returns False, and counts nothing, if a value is not finite."""
		if not all(np.isfinite(array).all() for array in outputs.values()):
			return False
		self._patches.observe(outputs)
		for name, counts in self._counts.items():
			array = outputs[f"{name}.drawn"]
			self.peaks[name] = max(self.peaks[name], float(array[0]))
			self._sizes[name] += int(outputs[f"{name}.size"])
			counts += np.bincount(array.view(np.uint32) >> _SHIFT, minlength=len(counts))
			if f"{name}.means" in outputs and (rows := len(outputs[f"{name}.means"])):
				means, peaks = (outputs[f"{name}.{kind}"].reshape(rows, -1) for kind in ("means", "peaks"))
				self._channel_peaks[name] = np.maximum(self._channel_peaks.get(name, 0), peaks.max(0))
				self._sums[name] = self._sums.get(name, 0) + means.sum(0, np.float64)
				self._rows[name] += rows
		return True

	def for_int8(self, unclipped: Collection[str]) -> Calibration:
		"""Returns the calibration for int8. It clips where the error is least, except for the values `unclipped`."""
		limits = {name: peak if name in unclipped else self._int8_limit(name) for name, peak in self.peaks.items()}
		means = {name: sums / self._rows[name] for name, sums in self._sums.items()}
		return Calibration(limits, self._channel_peaks, means, self._sizes, self._patches)

	def for_fp8(self) -> Calibration:
		"""Returns the calibration for fp8. It clips nothing, as fp8 has its own exponent and would gain nothing."""
		return Calibration(self.peaks, sizes=self._sizes)

	def _int8_limit(self, name: str) -> float:
		"""The clipping point with the least squared error, from rounding and clipping together."""
		if not self.peaks[name]:
			return 0.0
		used = np.flatnonzero(self._counts[name])
		values = _CENTRES[used].astype(np.float64)
		counts = self._counts[name][used]
		limits = self.peaks[name] * np.geomspace(1, 1 / 32, 81)[:, None]
		# Within the range the error is that of uniform noise, except that a small value is off by at most itself.
		errors = np.where(values > limits, (values - limits) ** 2, np.minimum(values**2, (limits / 127) ** 2 / 12))
		return float(limits[(errors @ counts).argmin(), 0])


def _by_channel(op: edit.Builder, value: ir.Value) -> list[ir.Value]:
	"""Each row's mean and largest magnitude in each channel, where a layer says that axis 1 holds the channels."""
	readers = [user for user, index in value.uses() if index == 0]
	if any(user.op_type == "Conv" for user in readers):
		means = op("GlobalAveragePool", value)
		peaks = op("GlobalMaxPool", op("Abs", value))
	elif any(user.op_type == "Gemm" and not edit.attribute(user, "transA", 0) for user in readers):
		means = op("Identity", value)
		peaks = op("Abs", value)
	else:
		return []
	return [_named(means, f"{value.name}.means"), _named(peaks, f"{value.name}.peaks")]


def _named(value: ir.Value, name: str, dtype: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
	value.name = name
	value.dtype = dtype
	return value
