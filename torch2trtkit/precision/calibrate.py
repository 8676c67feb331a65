"""Measures activations on the samples, one sample at a time, and chooses where quantization clips each."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from ..passes import edit
from ..passes.simplify import tidy

_DRAWN = 2**17
"""Elements of each activation that leave ONNX Runtime for each sample. Whole activations would take gigabytes."""
_SHIFT = 17
"""A bin is the leading bits of a float32: 64 bins to each power of two, whatever the range turns out to be."""
_CENTRES = ((np.arange(255 << 23 - _SHIFT, dtype=np.uint32) << _SHIFT) + (1 << _SHIFT - 1)).view(np.float32)


class Histograms:
    """The magnitudes of the named values, over the runs of `probed` that were observed."""

    def __init__(self, model: ir.Model, names: Collection[str]) -> None:
        self.probed = model.clone()
        self.peaks = dict.fromkeys(names, 0.0)
        self._counts = {name: np.zeros(len(_CENTRES)) for name in names}
        graph = self.probed.graph
        values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
        places = edit.Builder(graph[0]).constant(np.random.default_rng(0).integers(2**40, size=_DRAWN))
        outputs = []
        for name in names:
            op = edit.Builder(values[name].consumers()[0])
            flat = op("Reshape", values[name], op.constant([-1]))
            flat = op("Abs", op("Concat", flat, op.number([0]), axis=0))  # never empty
            drawn = op("Gather", flat, op("Mod", places, op("Size", flat)))
            outputs.append(op("Concat", op("ReduceMax", flat), drawn, axis=0))
            outputs[-1].name, outputs[-1].dtype = f"{name}.drawn", ir.DataType.FLOAT
        graph.outputs.clear()
        graph.outputs.extend(outputs)
        tidy(self.probed)

    def observe(self, outputs: Mapping[str, np.ndarray]) -> bool:
        """Returns False, and counts nothing, if a value is not finite."""
        if not all(np.isfinite(array).all() for array in outputs.values()):
            return False
        for name, counts in self._counts.items():
            array = outputs[f"{name}.drawn"]
            self.peaks[name] = max(self.peaks[name], float(array[0]))
            counts += np.bincount(array.view(np.uint32) >> _SHIFT, minlength=len(counts))
        return True

    def int8_limit(self, name: str) -> float:
        """The clipping point with the least squared error, from rounding and clipping together."""
        if not self.peaks[name]:
            return 0.0
        used = np.flatnonzero(self._counts[name])
        values, counts = _CENTRES[used].astype(np.float64), self._counts[name][used]
        limits = self.peaks[name] * np.geomspace(1, 1 / 32, 81)[:, None]
        # Within the range the error is that of uniform noise, except that a small value is off by at most itself.
        errors = np.where(values > limits, (values - limits) ** 2, np.minimum(values**2, (limits / 127) ** 2 / 12))
        return float(limits[(errors @ counts).argmin(), 0])
