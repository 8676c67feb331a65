"""The test cases of one of torchvision's detectors.

The graph shows that a batch's images do not affect each other. So only an engine has to run a made-up batch whole:
PyTorch runs the two images that it repeats, and ONNX Runtime its first rows.
"""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..artifact.recipes import Recipes, Repeated, Stacked, View
from ..artifact.vectors import Case
from ..backend.stages import counted
from ..capture import Captured
from ..capture.model import borrowed
from ..inputs.examples import Examples
from ..inputs.plan import Point, plan
from ..spec.shapes import ShapeSpace
from .reference import Reference
from .repeats import first_order


def detector_cases(
	model: Any, examples: Examples, captured: Captured, first_look: Callable[[list[Case]], None] = lambda cases: None
) -> list[Case]:
	"""Returns a detector's test cases, for which the untouched model runs on each image alone.

	If that is slow, `first_look` gets the example before the others are run.
	"""
	reference = Reference(model, examples.inputs[0]["images"].device)
	cases = list(_inputs(model.transform, examples, captured))
	with borrowed(model):
		for case in counted(cases, "test inputs"):
			reference.record(case)
			if case is cases[0] and reference.is_slow:
				first_look([case])
	return cases


def _inputs(transform: Any, examples: Examples, captured: Captured) -> Iterator[Case]:
	"""Yields the cases without their results."""
	space = captured.space
	given = [example["images"].numpy(force=True) for example in examples.inputs]
	sources = [image for batch in given for image in batch]
	variants = itertools.count()
	recipes = Recipes()
	points = plan(space, examples.shapes, captured.edges)
	points += [p for p in _largest(transform, space) if all(p.sizes != other.sizes for other in points)]
	for point, rows in zip(points, _cpu_rows(points, space)):
		count, _, *size = space.shapes(point.sizes)["images"]
		if point.example is None:
			order = first_order(count) if rows else range(count)
			views = [_view(sources, next(variants), size) for _ in set(order)]
			recipe = Stacked([views[number] for number in order])
		else:
			recipe = Stacked([Repeated(image, image.shape) for image in given[point.example]])
		yield Case(point.name, point.profile, {"images": recipes.make(recipe)}, recipes=recipes, cpu_rows=rows)


def _cpu_rows(points: Sequence[Point], space: ShapeSpace) -> list[int | None]:
	"""Returns how many rows ONNX Runtime runs at each point, or None for all.

	Of a made-up batch that is the fewest that the graph takes. The smallest one gets a row more, to run as a batch.
	"""
	rows: list[int | None] = [None] * len(points)
	if isinstance(axis := space.inputs[0].shape[0], str):
		options = {n: space.values(axis, point.profile) for n, point in enumerate(points) if point.example is None}
		batches = sorted((points[n].sizes[axis], n) for n in options if points[n].sizes[axis] > options[n][0])
		for rank, (count, number) in enumerate(batches):
			fewest = options[number][0 if rank else 1]
			rows[number] = fewest if fewest < count else None
	return rows


def _view(sources: Sequence[np.ndarray], variant: int, size: Sequence[int]) -> View:
	"""A new view of one of the user's images. Noise would leave few of its objects to compare."""
	rng = random.Random(variant)
	image = sources[variant % len(sources)]
	rows, columns = ((rng.randint(0, side // 8), side - rng.randint(0, side // 8)) for side in image.shape[1:])
	return View(image, rows, columns, bool(variant // len(sources) % 2), size, rng.uniform(0.85, 1))


def _largest(transform: Any, space: ShapeSpace) -> list[Point]:
	"""The largest image is not the one that is resized largest. That is tried wide in a full batch, and tall."""
	_, _, height, width = space.inputs[0].shape
	if transform.fixed_size is not None or height == width:
		return []
	points = []
	for profile in range(len(space.profiles)):
		axes = [axis for axis in (height, width) if isinstance(axis, str)]
		ranges = [space.values(axis, profile) for axis in axes]
		grid = list(itertools.product(*(values[:: -max(1, len(values) // 64)] for values in ranges)))
		for name, corner, long in (("widest", "max", 1), ("tallest", "min", 0)) if axes else ():

			def extent(sizes: dict[str, int], long: int = long) -> tuple[float, ...]:
				size = space.shapes(sizes)["images"][2:]
				scale = min(transform.min_size[-1] / min(size), transform.max_size / max(size))
				return round(size[long] * scale), round(size[1 - long] * scale), -size[long]

			options = (space.corner(profile, corner) | dict(zip(axes, sizes)) for sizes in grid)
			suffix = f" of profile {profile}" * (len(space.profiles) > 1)
			points.append(Point(name + suffix, profile, max(options, key=extent)))
	return points
