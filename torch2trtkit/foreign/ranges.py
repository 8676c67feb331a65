"""The shapes to build a file for, from its inputs, `dynamic_axes` and the samples."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..backend.shell import command_line
from ..errors import ExportError
from ..spec.axes import Axis, DynamicAxes, read_axes, read_profiles
from ..spec.shapes import Shape, Shapes, ShapeSpace, unknown_input
from ..spec.size_limits import check_inputs

Declared = Mapping[str, Shape | None]
"""The shape that the file states for each input."""


def read_space(
	declared: Declared, dtypes: Mapping[str, str], axes: DynamicAxes | None, samples: Sequence[Shapes]
) -> ShapeSpace:
	"""Returns the shapes to build a file for. Raises if a dynamic size has neither a range nor samples.

	Axes that the file names alike are tied, unless they are given different ranges.
	"""
	mappings = [m for m in (axes if isinstance(axes, list | tuple) else [axes]) if isinstance(m, Mapping)]
	for name in (name for mapping in mappings for name in mapping if name not in declared):
		raise unknown_input(name, list(declared))
	shapes = {name: _shape(name, shape, mappings, samples) for name, shape in declared.items()}
	profiles = read_profiles(axes, {name: [1] * len(shape) for name, shape in shapes.items()})
	labels = {(n, i): size for n, shape in shapes.items() for i, size in enumerate(shape) if isinstance(size, str)}
	for profile in profiles:
		named = {axis.name: axis for axis in profile.values() if axis.name and axis.min is not None}
		profile.update({place: named.get(a.name or "", a) for place, a in profile.items() if a.min is None})
		by_label = {labels[place]: axis for place, axis in profile.items() if place in labels}
		profile.update({p: by_label[label] for p, label in labels.items() if label in by_label and p not in profile})

	def usual(name: str, index: int, size: int | str | None) -> int | None:
		opt = profiles[0].get((name, index), Axis()).opt
		return size if opt is None and isinstance(size, int) else opt

	example = {name: [usual(name, *item) for item in enumerate(shape)] for name, shape in shapes.items()}
	if not samples and (open_ended := [name for name, shape in example.items() if None in shape]):
		raise _no_range(open_ended, shapes)
	nested = [
		{name: {index: axis for (owner, index), axis in profile.items() if owner == name} for name in shapes}
		for profile in profiles
	]
	space = read_axes(nested, dtypes, samples or [example])  # type: ignore[list-item]
	for number in range(len(space.profiles)):
		check_inputs(dtypes, space.shapes(space.corner(number, "max")))
	return _tied(space, {axis: labels.get(space.places(axis)[0]) for axis in space.axes})


def _shape(name: str, shape: Shape | None, mappings: Sequence[Mapping], samples: Sequence[Shapes]) -> Shape:
	if shape is None:
		given = [len(sample[name]) for sample in samples] + [len(m[name]) for m in mappings if name in m]
		if not given:
			raise ExportError(
				f"the file states no shape for {name}.", remedy="Give all its axes in --shapes or `dynamic_axes`."
			)
		shape = (None,) * given[0]
	for number, sample in enumerate(samples):
		if len(sample[name]) != len(shape):
			raise ExportError(f"{name} has {len(shape)} axes, but {len(sample[name])} in sample {number}.")
	return shape


def _no_range(names: Sequence[str], shapes: Mapping[str, Shape]) -> ExportError:
	def guess(name: str, corner: int) -> str:
		sizes = [
			s if isinstance(s, int) else ((32, 128, 512) if i else (1, 4, 8))[corner]
			for i, s in enumerate(shapes[name])
		]
		return f"{name}:" + "x".join(map(str, sizes))

	dynamic = [name for name, shape in shapes.items() if not all(isinstance(size, int) for size in shape)]
	flags = [
		f"--{which}Shapes=" + ",".join(guess(name, corner) for name in dynamic)
		for corner, which in enumerate(("min", "opt", "max"))
	]
	listed = ", ".join(f"{name} [{', '.join(str(size or '?') for size in shapes[name])}]" for name in names)
	return ExportError(
		f"an engine needs a range for each dynamic size, and there is none for {listed}.",
		remedy=f"Add these flags with your own sizes, or pass `dynamic_axes` or samples:\n{command_line(flags)}",
	)


def _tied(space: ShapeSpace, groups: Mapping[str, object]) -> ShapeSpace:
	"""Ties the axes of one group that have one range and lie in different inputs."""
	for kept, dropped in itertools.combinations(space.axes, 2):
		if {kept, dropped} <= set(space.axes) and groups[kept] is not None and groups[kept] == groups[dropped]:
			owners = [{name for name, _ in space.places(axis)} for axis in (kept, dropped)]
			alike = space.multiples[kept] == space.multiples[dropped] and owners[0].isdisjoint(owners[1])
			if alike and all(profile[kept] == profile[dropped] for profile in space.profiles):
				space = space.tie(kept, dropped)
	return space


def narrower_spaces(space: ShapeSpace) -> Iterator[ShapeSpace]:
	"""Yields `space`, and then narrower ones to try for a file that fails between its min, opt and max.

	They keep those three shapes. First axes of equal range are tied, and then sizes must be multiples of a stride.
	"""
	tied = _tied(space, dict.fromkeys(space.axes, True))
	bases = [space, tied] if tied != space else [space]
	yield from bases
	for base in bases:
		common = {
			axis: math.gcd(*(size for profile in base.profiles for size in profile[axis]))
			for axis in base.axes
			if base.multiples[axis] == 1 and any(index for _, index in base.places(axis))
		}
		for stride in range(2, min(max(common.values(), default=0), 1024) + 1):
			if fitting := [axis for axis, divisor in common.items() if divisor % stride == 0]:
				yield replace(base, multiples=base.multiples | dict.fromkeys(fitting, stride))
