"""Finds the few rows of a large batch that hold its worst errors, so that a search need run only those."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..artifact.vectors import Arrays, Case

_SMALLEST_BATCH = 16
_MOST_ROWS = 3
_STANDS_OUT = 3
"""The worst row's error must be this many times the median. Otherwise rows tell less than the whole batch does."""


def has_rows(case: Case, cases: Sequence[Case]) -> bool:
	"""Returns whether the outputs of the case share a long first axis, whose size varies among `cases`."""
	counts = {len(array) if array.ndim else 0 for array in case.expected.values()}
	if len(counts) != 1 or (count := counts.pop()) < _SMALLEST_BATCH or case.earlier or case.parts:
		return False
	return all(any(other.expected[name].shape[:1] != (count,) for other in cases) for name in case.expected)


def worst_rows(case: Case, error_of: Callable[[Case], float]) -> Case | None:
	"""Returns the case with only those rows whose errors stand out, or None if none does.

	`error_of` judges the results that a case holds already. The caller must test that the rows can be run alone.
	"""
	count = len(next(iter(case.expected.values())))
	errors = {row: error_of(_rows(case, count, [row])) for row in range(count)}
	order = sorted(errors, key=errors.__getitem__, reverse=True)
	if errors[order[0]] <= _STANDS_OUT * errors[order[count // 2]]:
		return None
	return _rows(case, count, [row for row in order[:_MOST_ROWS] if errors[row] >= errors[order[0]] / 2])


def _rows(case: Case, count: int, rows: list[int]) -> Case:
	def taken(arrays: Arrays) -> Arrays:
		return {name: array[rows] if array.shape[:1] == (count,) else array for name, array in arrays.items()}

	outputs = {runner: taken(arrays) for runner, arrays in case.outputs.items()}
	name = f"{'row' if len(rows) == 1 else 'rows'} {', '.join(map(str, sorted(rows)))} of {case.name}"
	return replace(case, name=name, inputs=taken(case.inputs), outputs=outputs, margins=taken(case.margins))
