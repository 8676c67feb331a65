"""Cuts large outputs to the parts that are stored, and compares a runner's whole outputs with those."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..artifact.report import Check
from ..artifact.vectors import PART_BYTES, Case, in_parts
from ..compare.criteria import Criteria
from ..compare.outputs import compare, plain_outputs
from ..compare.scale import rms
from ..compare.spread import Spread

_ALL_PARTS = 2**24
"""The bytes that the parts of all cases and outputs share, for each runner."""
_SMALLEST_PART = 2**16
_ALIKE = 1.25
"""The factor within which a part must have the scale of the whole, as errors are relative to that."""


def for_storage(cases: Sequence[Case], criteria: Criteria, whole: slice | None) -> list[Case]:
	"""Returns the cases with parts in place of their large outputs, but for those in `whole`, which a metric reads.

	An output that follows from NMS has no fixed order, and stays whole.
	"""
	stored = list(cases)
	names = plain_outputs(cases, criteria)
	for name in names:
		share = max(_ALL_PARTS // (len(cases) * len(names)), _SMALLEST_PART)
		stored = _representative(stored, name, min(share, PART_BYTES))
	if whole:
		stored[whole] = cases[whole]
	return stored


def _representative(cases: list[Case], name: str, most: int) -> list[Case]:
	"""Cuts one output to parts that have its scale. Where a few elements set that, it takes more, or all."""
	while True:
		cut = in_parts(cases, [name], most)
		pairs = [(old, new) for old, new in zip(cases, cut) if old.expected[name].size != new.expected[name].size]
		scales = ((rms(old.expected[name]), rms(new.expected[name])) for old, new in pairs)
		if all(max(pair) <= _ALIKE * min(pair) for pair in scales):
			return cut
		most *= 4


def compare_all(
	cases: Sequence[Case],
	pair: tuple[str, str],
	tolerance: float,
	criteria: Criteria,
	among: Sequence[Case] = (),
	spreads: Mapping[str, Spread] | None = None,
) -> list[Check]:
	"""Compares two runners as `compare` does, on cases that may have been stored. The second's outputs are whole.

	Where the reference is only a part, the rest of an output is checked for its shape, NaN and infinities.
	"""
	checks = compare([case.cut() for case in cases], pair, tolerance, criteria, [case.cut() for case in among], spreads)
	faults = {
		(str(case), name): part.fault_in(case.outputs[pair[1]][name])
		for case in cases
		for name, part in case.parts.items()
	}
	for number, check in enumerate(checks):
		if fault := faults.get((check.case, check.output)):
			checks[number] = replace(check, error=None, detail=fault)
		elif (check.case, check.output) in faults and check.detail:
			checks[number] = replace(check, detail=f"in its stored part, {check.detail}")
	return checks
