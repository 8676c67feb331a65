"""Reads `dynamic_axes` and the samples into a `ShapeSpace`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ..errors import ExportError
from .shapes import Range, Shapes, ShapeSpace, TensorSpec, default_axis_name

DynamicAxes = Mapping[str, Any] | Sequence[Mapping[str, Any]]
_Place = tuple[str, int]
Links = dict[_Place, tuple[_Place, ...]]
"""Axes that follow others, each with the one that it equals or those that it is the sum of."""
_FORM = 'Write it like {"x": {0: (1, 8, 32)}} for (min, opt, max), or {"x": {0: "batch"}} with samples.'
_MOST_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Axis:
	"""A dynamic axis, for when `(min, opt, max)` is not enough.

	Axes of one `name` are tied. Sizes must be multiples of `multiple_of`. With no sizes given, the range comes from a
	tied axis or from the samples. A name such as "past + new" makes the axis the sum of those two.
	"""

	min: int | None = None
	opt: int | None = None
	max: int | None = None
	name: str | None = None
	multiple_of: int = 1


def read_axes(
	dynamic_axes: DynamicAxes | None, dtypes: Mapping[str, str], examples: Sequence[Shapes], links: Links | None = None
) -> ShapeSpace:
	"""Returns the shapes to export for, from `dynamic_axes` and the sizes that vary among the examples.

	`examples` are the shapes of `args`, then of each sample. Raises if one of them is outside the profiles.
	"""
	declared = read_profiles(dynamic_axes, examples[0])

	groups, summed = _grouped(declared, examples, links or {})

	profiles: tuple[dict[str, Range], ...] = tuple({} for _ in declared)
	multiples: dict[str, int] = {}
	for name, places in groups.items():
		if name in summed:
			continue
		tensor, index = places[0]
		seen = [example[tensor][index] for example in examples]
		stated = [[profile[place] for place in places if place in profile] for profile in declared]
		label = f"axis {index} of {tensor}"
		multiple = _only({axis.multiple_of for axes in stated for axis in axes} - {1}, label, "multiples") or 1
		ranges = [_range(axes, seen, multiple, label) for axes in stated]
		if len({size for bounds in ranges for size in bounds} | set(seen)) > 1:
			multiples[name] = multiple
			for profile, bounds in zip(profiles, ranges):
				profile[name] = bounds
		elif not any(axis.min is not None for axes in stated for axis in axes):
			raise ExportError(
				f"{label} is marked dynamic, but has no range: it is {seen[0]} in every input given.",
				remedy=f'Give (min, opt, max), as in {{"{tensor}": {{{index}: (1, 8, 32)}}}}, '
				'or Axis(1, 8, 32, name="batch") to tie axes too, or pass samples of other sizes.',
			)

	dynamic = {place: name for name in multiples for place in groups[name]}
	sums: dict[str, tuple[str | int, ...]] = {}
	for name, parts in summed.items():
		if any(part in dynamic for part in parts):
			sums[name] = tuple(dynamic.get(part, examples[0][part[0]][part[1]]) for part in parts)
	dynamic |= {place: name for name in sums for place in groups[name]}
	inputs = tuple(
		TensorSpec(tensor, dtypes[tensor], tuple(dynamic.get((tensor, i), size) for i, size in enumerate(shape)))
		for tensor, shape in examples[0].items()
	)
	space = ShapeSpace(inputs, profiles, multiples, sums)
	for profile_index in range(len(profiles)):
		for tensor, shape in space.shapes(space.corner(profile_index, "max")).items():
			if math.prod(shape) > _MOST_ELEMENTS:
				raise ExportError(
					f"{tensor} would reach {list(shape)}, which is over the limit of 2**31 - 1 elements.",
					remedy="Lower the largest sizes in `dynamic_axes`: verification runs the model at them.",
				)
	for number, example in enumerate(examples):
		space.locate(example, f"Change `dynamic_axes`, or {f'sample {number - 1}' if number else '`args`'}, to fit.")
	return space


def _grouped(
	declared: Sequence[Mapping[_Place, Axis]], examples: Sequence[Shapes], links: Links
) -> tuple[dict[str, list[_Place]], dict[str, tuple[_Place, ...]]]:
	"""Returns the places of each axis that may be dynamic, by its name, and the parts of those that are sums."""
	tied: dict[_Place, list[_Place]] = {}
	for place in ((tensor, index) for tensor, shape in examples[0].items() for index in range(len(shape))):
		tied.setdefault(links[place][0] if len(links.get(place, ())) == 1 else place, []).append(place)
	groups: dict[str, list[_Place]] = {}
	summed: dict[str, tuple[_Place, ...]] = {}
	for (tensor, index), places in tied.items():
		given = [profile[place] for profile in declared for place in places if place in profile]
		names = sorted({axis.name for axis in given if axis.name})
		if len(names) > 1:
			raise ExportError(f"axis {index} of {tensor} is called both {names[0]!r} and {names[1]!r}.")
		parts = links.get((tensor, index))
		name = names[0] if names and not parts else default_axis_name(tensor, index)
		if parts:  # whatever else is said of it
			summed[name] = parts
		if parts or given or any(example[tensor][index] != examples[0][tensor][index] for example in examples):
			groups.setdefault(name, []).extend(places)
	for name in groups:
		terms = [term.strip() for term in name.split("+")]
		if len(terms) > 1 and all(term in groups and "+" not in term and term not in summed for term in terms):
			summed[name] = tuple(groups[term][0] for term in terms)
	return groups, summed


def unstated_axes(dynamic_axes: DynamicAxes | None, space: ShapeSpace) -> tuple[str, ...]:
	"""Returns the dynamic axes for which `dynamic_axes` gives neither a range nor a `multiple_of`."""
	declared = read_profiles(dynamic_axes, space.shapes(space.corner(0, "opt")))
	stated = {
		place for profile in declared for place, axis in profile.items() if axis.min is not None or axis.multiple_of > 1
	}
	return tuple(axis for axis in space.axes if stated.isdisjoint(space.places(axis)))


def read_profiles(dynamic_axes: DynamicAxes | None, shapes: Shapes) -> list[dict[_Place, Axis]]:
	"""Parses `dynamic_axes` into one mapping for each profile, from (input, position) to `Axis`."""
	mappings = dynamic_axes if isinstance(dynamic_axes, list | tuple) else [dynamic_axes or {}]
	return [_read_profile(mapping, shapes) for mapping in mappings or [{}]]


def _only(values: set[Any], label: str, what: str) -> Any:
	if len(values) > 1:
		raise ExportError(f"{label} and the axes tied to it are given different {what}: {sorted(values)}.")
	return next(iter(values), None)


def _range(axes: list[Axis], seen: list[int], multiple: int, label: str) -> Range:
	stated = _only({(axis.min, axis.opt, axis.max) for axis in axes if axis.min is not None}, label, "ranges")
	bounds = Range(*map(int, stated or (min(seen), next(filter(None, seen), 0), max(seen))))
	if not 0 <= bounds.min <= bounds.opt <= bounds.max:
		raise ExportError(f"{label} has the range {tuple(bounds)}, but needs 0 <= min <= opt <= max.")
	if any(size % multiple for size in bounds):
		raise ExportError(f"{label} must be a multiple of {multiple}, but its range is {tuple(bounds)}.")
	return bounds


def _read_profile(mapping: Any, shapes: Shapes) -> dict[_Place, Axis]:
	if not isinstance(mapping, Mapping):
		raise ExportError(f"`dynamic_axes` holds {mapping!r} where a mapping belongs.", remedy=_FORM)
	profile = {}
	for key, axes in mapping.items():
		tensors = [key] if key in shapes else [name for name in shapes if name.startswith(f"{key}.")]
		if not tensors:
			raise ExportError(
				f"`dynamic_axes` names {key!r}, which is not a tensor argument of forward.",
				remedy=f"The inputs are: {', '.join(shapes)}. Outputs need no entry.",
			)
		if isinstance(axes, list):
			axes = dict.fromkeys(axes, Axis()) if all(isinstance(index, int) for index in axes) else axes
		if not isinstance(axes, Mapping):
			raise ExportError(f"`dynamic_axes[{key!r}]` is {axes!r}, not a mapping from axis to range.", remedy=_FORM)
		for tensor in tensors:
			rank = len(shapes[tensor])
			for index, value in axes.items():
				if not isinstance(index, int) or not -rank <= index < rank:
					raise ExportError(f"`dynamic_axes` names axis {index!r} of {tensor}, which has {rank} axes.")
				profile[tensor, index % rank] = _read_axis(value, f"axis {index} of {tensor}")
	return profile


def _read_axis(value: Any, label: str) -> Axis:
	axis = value
	if isinstance(value, str):
		axis = Axis(name=value)
	elif isinstance(value, tuple | list) and len(value) == 3:
		axis = Axis(*value)
	if isinstance(axis, Axis) and isinstance(axis.multiple_of, int) and axis.multiple_of > 0:
		sizes = (axis.min, axis.opt, axis.max)
		if sizes == (None, None, None) or all(isinstance(size, Integral) for size in sizes):
			return axis
	raise ExportError(f"{label} is given as {value!r}, which is neither a range nor a name.", remedy=_FORM)
