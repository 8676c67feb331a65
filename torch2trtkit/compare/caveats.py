"""Notes on outputs whose match proves less than it seems to."""

from collections.abc import Sequence

import numpy as np

from ..artifact.vectors import Case
from ..spec.shapes import OVERFLOW
from .blocks import blocks
from .criteria import Criteria
from .outputs import ordinary_outputs


def unproven_outputs(cases: Sequence[Case], criteria: Criteria) -> list[str]:
	"""Returns a note for each output that is constant or empty on every case, as its match proves nothing."""
	notes = []
	for output in (name for name in ordinary_outputs(cases, criteria) if name != OVERFLOW.name):
		first = cases[0].expected[output]
		arrays = [array for case in cases if (array := case.expected[output]).size]
		uniform = all(array.min() == array.max() == arrays[0].flat[0] for array in arrays)
		if uniform or all(_equal(case.expected[output], first) for case in cases):
			kind = "constant" if arrays else "empty"
			notes.append(f"{output} was {kind} on every input, so its check proves nothing; pass real `samples`")
	return notes


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
	return first.shape == second.shape and all(np.array_equal(first[at], second[at]) for at in blocks(first.shape))
