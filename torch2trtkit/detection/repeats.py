"""Batches that repeat two images, and so need the reference only for those.

An engine that takes one row for another must still be caught. So the fullest batch is run in several orders, and any
two rows hold different images in at least one of them.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..artifact.spill import from_blocks
from ..artifact.vectors import PYTORCH, Arrays, Case
from ..compare.candidates import IMAGE
from ..spec.shapes import OVERFLOW

_TABLES = ("proposals", "detections")
"""The candidates that have a column for the image. The others have an axis for it."""


def first_order(count: int) -> list[int]:
	"""Returns which of the two images each row of a batch holds: 0, 1, 1, 0, 1, 0, 0, 1 and so on, with no period."""
	return [row.bit_count() % 2 for row in range(count)]


def reordered(cases: Sequence[Case]) -> Iterator[Case]:
	"""Yields the fullest repeating batch of each profile in its other orders, with PyTorch's results."""
	repeating = sorted((case for case in cases if case.cpu_rows), key=_count)
	for case in {case.profile: case for case in repeating}.values():
		count = _count(case)
		for bit in range(1, (count - 1).bit_length()):  # the lowest bit of a row follows from these and the first order
			order = [row >> bit & 1 for row in range(count)]
			pair = [_candidates_of(case, image) for image in (0, 1)]
			expected = {name: rows if name == OVERFLOW.name else rows[order] for name, rows in case.expected.items()}
			yield Case(
				f"{case.name} in order {bit + 1}",
				case.profile,
				{name: _taken(images, order) for name, images in case.inputs.items()},
				{PYTORCH: expected},
				candidates=joined_candidates([pair[image] for image in order]),
			)


def joined(images: Sequence[tuple[Arrays, Arrays]]) -> tuple[Arrays, Arrays]:
	"""Returns the outputs and the candidates of a batch from those of each of its images."""
	outputs, candidates = zip(*images)
	return {name: np.stack([one[name] for one in outputs]) for name in outputs[0]}, joined_candidates(candidates)


def joined_candidates(images: Sequence[Arrays]) -> Arrays:
	"""Returns the candidates of a batch from those of each of its images."""
	joined = {key: np.concatenate([image[key] for image in images]) for key in images[0]}
	for key in joined.keys() & _TABLES:
		joined[key][:, IMAGE] = np.repeat(np.arange(len(images)), [len(image[key]) for image in images])
	return joined


def _candidates_of(case: Case, image: int) -> Arrays:
	return {
		key: rows[rows[:, IMAGE] == image] if key in _TABLES else rows[image : image + 1]
		for key, rows in case.candidates.items()
	}


def _taken(images: np.ndarray, order: Sequence[int]) -> np.ndarray:
	return from_blocks(lambda: (images[row] for row in order), images.shape, images.dtype)


def _count(case: Case) -> int:
	return len(case.expected["count"])
