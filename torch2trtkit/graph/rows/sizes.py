"""Sizes as polynomials in bounded unknowns, one of which is the batch size.

Sizes that compare equal are equal at every shape. Those that do not may still be, which only ever causes a refusal.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import reduce
from typing import NamedTuple

Bounds = tuple[float, float]
"""The least and the greatest value."""
UNBOUNDED: Bounds = (-math.inf, math.inf)
LONGEST = 2**31 - 1
"""No axis of a tensor in TensorRT is longer."""
_MOST_TERMS = 64


class _Unknown(NamedTuple):
	key: Hashable
	bounds: Bounds
	batched: bool
	whole: bool


_Monomial = tuple[_Unknown, ...]


class Polynomial:
	"""Represents a size that is not a plain int. It has integer coefficients, and adds, subtracts and multiplies."""

	def __init__(self, terms: dict[_Monomial, int]) -> None:
		self.terms = terms
		self._key = frozenset(terms.items())

	def __hash__(self) -> int:
		return hash(self._key)

	def __eq__(self, other: object) -> bool:
		return isinstance(other, Polynomial) and self._key == other._key

	def __add__(self, other: Size) -> Size:
		return _collect([*self.terms.items(), *_terms(other).items()])

	def __mul__(self, other: Size) -> Size:
		return _collect(
			(tuple(sorted(left + right, key=hash)), a * b)
			for left, a in self.terms.items()
			for right, b in _terms(other).items()
		)

	def __sub__(self, other: Size) -> Size:
		return self + other * -1

	def __rsub__(self, other: Size) -> Size:
		return self * -1 + other

	__radd__ = __add__
	__rmul__ = __mul__


Size = int | Polynomial


def _terms(size: Size) -> dict[_Monomial, int]:
	return size.terms if isinstance(size, Polynomial) else {(): size}


def _collect(terms: Iterable[tuple[_Monomial, int]]) -> Size:
	sums: Counter[_Monomial] = Counter()
	for monomial, coefficient in terms:
		sums[monomial] += coefficient
	kept = {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}
	size = Polynomial(kept) if any(kept) else sums[()]
	return unknown(of=[size], whole=is_whole(size)) if len(kept) > _MOST_TERMS else size


def unknown(
	key: Hashable = None, limits: Bounds = UNBOUNDED, of: Iterable[Size] = (), *, whole: bool = True
) -> Polynomial:
	"""Returns a symbol for the function that `key` names, of the sizes `of`. With no key, it equals no other size."""
	arguments = tuple(of)
	identity = object() if key is None else (key, arguments)
	return Polynomial({(_Unknown(identity, limits, any(map(is_batched, arguments)), whole),): 1})


def batch_size(largest: int) -> Polynomial:
	"""Returns the symbol for the size of the batch, from 1 to `largest`."""
	return Polynomial({(_Unknown("batch", (1, largest), batched=True, whole=True),): 1})


def any_length() -> Polynomial:
	"""Returns a length of which nothing is known but that the batch has no part in it."""
	return unknown(limits=(0, LONGEST))


def is_batched(size: Size) -> bool:
	"""Returns whether a size may depend on the batch size."""
	return any(factor.batched for monomial in _terms(size) for factor in monomial)


def is_whole(size: Size) -> bool:
	"""Returns whether a size is surely an integer. Arithmetic on sizes can pass through floats."""
	return all(factor.whole for monomial in _terms(size) for factor in monomial)


def product(sizes: Iterable[Size]) -> Size:
	"""Returns the product of the sizes."""
	return reduce(operator.mul, sizes, 1)


def multiplied(a: Bounds, b: Bounds) -> Bounds:
	"""Returns the bounds of a product."""
	corners = [x * y if x and y else 0 for x in a for y in b]
	return min(corners), max(corners)


def hull(many: Iterable[Bounds]) -> Bounds:
	"""Returns the bounds that hold all the given ones."""
	ends = [end for one in many for end in one]
	return (min(ends), max(ends)) if ends else UNBOUNDED


def bounds(size: Size) -> Bounds:
	"""Returns bounds that hold a size at every shape."""
	terms = [
		reduce(multiplied, (factor.bounds for factor in monomial), (float(coefficient),) * 2)
		for monomial, coefficient in _terms(size).items()
	]
	return (size, size) if isinstance(size, int) else (sum(t[0] for t in terms), sum(t[1] for t in terms))


def at_least(a: Size, b: Size) -> bool:
	"""Returns whether `a >= b` at every shape."""
	return bounds(a - b)[0] >= 0


def quotient(dividend: Size, divisor: Size) -> Size | None:
	"""Returns the exact quotient, or None if polynomial division leaves a remainder."""

	def leading(size: Size) -> tuple[_Monomial, int]:
		return max(_terms(size).items(), key=lambda term: (len(term[0]), [*map(hash, term[0])]))

	if divisor == 0:
		return None
	factors, scale = leading(divisor)
	result: Size = 0
	for _ in range(_MOST_TERMS):
		if dividend == 0:
			return result
		monomial, coefficient = leading(dividend)
		if coefficient % scale or not Counter(factors) <= Counter(monomial):
			break
		term = _collect([(tuple((Counter(monomial) - Counter(factors)).elements()), coefficient // scale)])
		result += term
		dividend -= term * divisor
	return None


def floor_quotient(dividend: Size, divisor: Size) -> Size:
	"""Returns `dividend // divisor` of integers, in a form that is the same however the division was spelled."""
	if (exact := quotient(dividend, divisor)) is not None:
		return exact
	if at_least(dividend, 0) and at_least(divisor - 1, dividend):
		return 0
	if not isinstance(divisor, int) or divisor <= 0:
		natural = at_least(dividend, 0) and at_least(divisor, 0)
		return unknown("//", (0, bounds(dividend)[1]) if natural else UNBOUNDED, [dividend, divisor])
	low, high = (end if math.isinf(end) else end // divisor for end in bounds(dividend))
	if low == high:
		return int(low)
	# A small negative coefficient stays inside, as `-n // 4` has tighter bounds than `3 * n // 4 - n`.
	whole = _collect(
		(monomial, 0 if monomial and -divisor < n < 0 else n // divisor) for monomial, n in _terms(dividend).items()
	)
	rest = dividend - whole * divisor
	if isinstance(rest, int):
		return whole
	for monomial, coefficient in rest.terms.items():  # (a // b + c) // d is (a + b * c) // (b * d)
		match coefficient, monomial:
			case 1, [_Unknown(key=("//", (Polynomial() as inner, int(first))))] if first > 0:
				others = rest - Polynomial({monomial: 1})
				return whole + floor_quotient(inner + others * first, first * divisor)
	low, high = (end if math.isinf(end) else end // divisor for end in bounds(rest))
	return whole + unknown("//", (low, high), [rest, divisor])


def larger(a: Size, b: Size) -> Size:
	"""Returns `max(a, b)`."""
	if at_least(a, b) or at_least(b, a):
		return a if at_least(a, b) else b
	low, high = map(max, bounds(a), bounds(b))
	return unknown("max", (low, high), sorted((a, b), key=hash), whole=is_whole(a) and is_whole(b))


def smaller(a: Size, b: Size) -> Size:
	"""Returns `min(a, b)`."""
	return 0 - larger(0 - a, 0 - b)
