"""Finds the few parts of a graph whose reduced precision makes it miss its tolerance.

Rounding errors of different parts are close to independent, so their squares add up. That ranks the parts in few tries,
and whether a choice passes is then measured, never estimated.
"""

import math
from collections.abc import Callable, Sequence

TRIES = 64
"""For one ranking, each on a single input."""
_PRUNED = 8
"""Up to this many parts, each is tested for whether it is needed."""

Parts = Sequence[str]


def rank(parts: Parts, error_of: Callable[[Parts], float], floor: float, goal: float) -> dict[str, float]:
	"""Returns the error that each part adds, worst first.

	Those that were measured only as a group share the group's. `error_of` measures with only the given parts reduced,
	and `floor` is its result for none.
	"""

	def square(group: Parts) -> float:
		return max(error_of(group) ** 2 - floor**2, 0)

	if len(parts) <= TRIES:
		groups = [(square([part]), [part]) for part in parts]
	else:
		groups = [(math.inf, list(parts))]
		for _ in range(TRIES // 2):
			worst = max((group for group in groups if len(group[1]) > 1), key=lambda group: group[0])
			if sum(error for error, _ in groups if error <= worst[0]) <= goal**2 - floor**2:
				break  # the single parts ahead of it account for the miss
			groups.remove(worst)
			middle = len(worst[1]) // 2
			groups += [(square(half), half) for half in (worst[1][:middle], worst[1][middle:])]
	shares = {part: math.sqrt(error / len(group)) for error, group in groups for part in group}
	return dict(sorted(shares.items(), key=lambda item: -item[1]))


def fewest(ranked: Parts, passes: Callable[[Parts], bool]) -> list[str]:
	"""Returns a few of the first parts of `ranked` that are enough to leave out.

	`passes` takes the parts to leave out. It must fail for none of them, and hold for all.
	"""
	low = 0
	high = 1
	while high < len(ranked) and not passes(ranked[:high]):
		low = high
		high = 2 * high
	high = min(high, len(ranked))
	while high - low > 1:
		middle = (low + high) // 2
		low, high = (low, middle) if passes(ranked[:middle]) else (middle, high)
	chosen = list(ranked[:high])
	for part in reversed(chosen[:-1] if high <= _PRUNED else []):
		if passes(others := [other for other in chosen if other != part]):
			chosen = others
	return chosen
