"""The reference for what a model computes from a detector's results.

Rounding may reorder detections, or move one across the model's own threshold. So those outputs are held against what
PyTorch computes from the runner's own detections, which `stages` has judged.
"""

from dataclasses import replace

import numpy as np

from ..artifact.vectors import Case
from .criteria import Criteria
from .difference import difference


def replayed(case: Case, pair: tuple[str, str], criteria: Criteria, tolerance: float) -> Case:
	"""Returns the case with that reference. An output that follows from `NMS` too keeps its own."""
	names = {name for spec in criteria.nms for name in spec.dependents}
	names.difference_update(*(spec.dependents for spec in criteria.nms if not spec.detector))
	if case.replay is None or case.earlier or not names:
		return case
	actual = case.outputs[pair[1]]
	expected = {name: array for name, array in case.replay(actual).items() if name in names}
	masks = [spec.outputs["masks"] for spec in criteria.nms if "masks" in spec.outputs]
	margin = tolerance / 2
	errors = {name: difference(expected[name], actual[name])[0] for name in names if masks}
	if missed := [name for name, error in errors.items() if error is None or error > margin]:
		# Pasting rounds too, so a pixel near a threshold such as `masks > 0.5` may fall on either side.
		ends = [case.replay(actual | {name: actual[name] * (1 + by) for name in masks}) for by in (-margin, margin)]
		for name in missed:
			first, second = (end[name] for end in ends)
			if first.shape == second.shape == actual[name].shape == expected[name].shape:
				low = np.minimum(first, second)
				high = np.maximum(first, second)
				jumps = high - low > 2 * tolerance * np.abs(high) if high.dtype.kind == "f" else True
				is_tie = jumps & (low <= actual[name]) & (actual[name] <= high)
				expected[name] = np.where(is_tie, actual[name], expected[name])
	return replace(case, outputs=case.outputs | {pair[0]: case.outputs[pair[0]] | expected})
