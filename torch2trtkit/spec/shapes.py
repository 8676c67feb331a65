"""The input shapes that an export accepts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..errors import ExportError

DTYPES = ("float32", "float16", "float64", "int64", "int32", "uint8", "bool")
"""The dtypes that a graph's input or output may have."""
BFLOAT16 = "bfloat16"
MODEL_DTYPES = (*DTYPES, "int8", "int16", BFLOAT16)
"""Those that a model's may have."""
HELD_AS = {"float64": "float32", "int8": "int32", "int16": "int32"}
"""The dtypes that no TensorRT has, each with the one that a graph holds it in."""
Shape = tuple[int | str | None, ...]
Sizes = dict[str, int]
"""A size for each dynamic axis, by name."""
Shapes = Mapping[str, Sequence[int]]
"""A shape for each input, by name."""


class Range(NamedTuple):
	"""The smallest, the usual and the largest size of a dynamic axis in one optimization profile."""

	min: int
	opt: int
	max: int


@dataclass(frozen=True)
class TensorSpec:
	"""An input or output. A string in `shape` names a dynamic axis; None is a size known only at run time."""

	name: str
	dtype: str
	shape: Shape
	model_dtype: str | None = None
	"""The model's dtype, if that is bfloat16. `dtype` is then float32, which NumPy and every TensorRT have."""

	def __post_init__(self) -> None:
		if self.dtype == BFLOAT16:
			vars(self).update(dtype="float32", model_dtype=BFLOAT16)

	@property
	def torch_dtype(self) -> str:
		"""The dtype that the model and the loaded module take or return."""
		return self.model_dtype or self.dtype

	@classmethod
	def from_json(cls, data: Mapping[str, Any]) -> TensorSpec:
		"""Reads a tensor's name, dtype and shape as the manifest stores them."""
		return cls(data["name"], data.get("model_dtype") or data["dtype"], tuple(data["shape"]))


OVERFLOW = TensorSpec("int32.overflow", "float32", (1,))
"""The output that is not 0 if int64 arithmetic went beyond int32, in a graph for a target that has no int64."""


@dataclass(frozen=True)
class ShapeSpace:
	"""The inputs, and for each profile the range of every dynamic axis. Axes of one name are tied."""

	inputs: tuple[TensorSpec, ...]
	profiles: tuple[dict[str, Range], ...]
	multiples: dict[str, int]
	sums: dict[str, tuple[str | int, ...]] = field(default_factory=dict)
	"""The sizes that follow from others, each with the axes and numbers that add up to it. None is among `axes`."""

	@classmethod
	def from_json(cls, data: Mapping[str, Any]) -> ShapeSpace:
		"""Reads the inputs and the profiles as the manifest stores them."""
		profiles = tuple({axis: Range(*sizes) for axis, sizes in profile.items()} for profile in data["profiles"])
		sums = {name: tuple(terms) for name, terms in data.get("sums", {}).items()}
		return cls(tuple(map(TensorSpec.from_json, data["inputs"])), profiles, data["multiples"], sums)

	@property
	def axes(self) -> list[str]:
		"""The names of the dynamic axes."""
		return list(self.multiples)

	def places(self, axis: str) -> list[tuple[str, int]]:
		"""Returns the (input, position) pairs at which `axis` occurs."""
		return [(spec.name, index) for spec in self.inputs for index, size in enumerate(spec.shape) if size == axis]

	def describe(self, axis: str) -> str:
		"""Returns the words for `axis` in a message, such as "axis 0 of ids, mask ('batch')"."""
		places = self.places(axis)
		text = " and ".join(
			f"axis {index} of {', '.join(name for name, at in places if at == index)}"
			for index in dict.fromkeys(index for _, index in places)
		)
		return text if axis in (default_axis_name(*place) for place in places) else f"{text} ({axis!r})"

	def values(self, axis: str, profile: int) -> range:
		"""Returns every size that `axis` takes in a profile, or for a sum every size between its ends."""
		if axis in self.sums:
			low, high = (self.with_sums(self.corner(profile, end))[axis] for end in ("min", "max"))
			return range(low, high + 1)
		bounds = self.profiles[profile][axis]
		return range(bounds.min, bounds.max + 1, self.multiples[axis])

	def corner(self, profile: int, which: str) -> Sizes:
		"""Returns the sizes at a profile's "min", "opt" or "max"."""
		return {axis: getattr(bounds, which) for axis, bounds in self.profiles[profile].items()}

	def with_sums(self, sizes: Sizes) -> Sizes:
		"""Returns the sizes of the dynamic axes, and those that follow from them."""
		return sizes | {
			name: sum(sizes[term] if isinstance(term, str) else term for term in terms)
			for name, terms in self.sums.items()
		}

	def shapes(self, sizes: Sizes) -> dict[str, tuple[int, ...]]:
		"""Returns the shape of each input when the dynamic axes have these sizes."""
		sizes = self.with_sums(sizes)
		return {
			spec.name: tuple(size if isinstance(size, int) else sizes[str(size)] for size in spec.shape)
			for spec in self.inputs
		}

	def corners(self) -> list[dict[str, list[tuple[int, ...]]]]:
		"""Returns the min, opt and max shape of every input, for each profile."""
		profiles = ([self.shapes(self.corner(n, which)) for which in Range._fields] for n in range(len(self.profiles)))
		return [{spec.name: [shapes[spec.name] for shapes in corners] for spec in self.inputs} for corners in profiles]

	def with_latency_profile(self) -> ShapeSpace:
		"""Returns this space with one more profile, which holds only the first one's smallest size."""
		smallest = {axis: Range(size, size, size) for axis, size in self.corner(0, "min").items()}
		return replace(self, profiles=(*self.profiles, smallest))

	def tie(self, kept: str, dropped: str) -> ShapeSpace:
		"""Returns this space with the axis `dropped` merged into `kept`. The two must have the same ranges."""
		inputs = tuple(
			replace(spec, shape=tuple(kept if size == dropped else size for size in spec.shape)) for spec in self.inputs
		)
		profiles = tuple({axis: r for axis, r in profile.items() if axis != dropped} for profile in self.profiles)
		sums = {name: tuple(kept if term == dropped else term for term in terms) for name, terms in self.sums.items()}
		return ShapeSpace(inputs, profiles, {axis: n for axis, n in self.multiples.items() if axis != dropped}, sums)

	def relate(self, axis: str, terms: tuple[str | int, ...]) -> ShapeSpace:
		"""Returns this space with `axis` as the sum of `terms`. No other sum may hold it."""
		profiles = tuple({name: r for name, r in profile.items() if name != axis} for profile in self.profiles)
		multiples = {name: n for name, n in self.multiples.items() if name != axis}
		return ShapeSpace(self.inputs, profiles, multiples, self.sums | {axis: terms})

	def locate(self, shapes: Shapes, remedy: str) -> tuple[int, Sizes]:
		"""Returns the profile whose opt is nearest to `shapes`, among those that hold them, and each axis's size.

		Raises, with `remedy`, if no profile holds them.
		"""

		def refusal(problem: str) -> ExportError:
			given = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
			accepted = [f"exported for: {line}" for line in self.summary()]
			return ExportError(f"{problem}.", *accepted, f"given: {given}", remedy=remedy)

		sizes: Sizes = {}
		for spec in self.inputs:
			shape = shapes[spec.name]
			if len(shape) != len(spec.shape):
				raise refusal(f"{spec.name} has {len(shape)} axes, not {len(spec.shape)}")
			for index, (size, wanted) in enumerate(zip(shape, spec.shape)):
				if not isinstance(wanted, str):
					if size != wanted:
						raise refusal(f"axis {index} of {spec.name} is {size}, but it is fixed at {wanted}")
				elif sizes.setdefault(wanted, size) != size:
					raise refusal(f"{self.describe(wanted)} must be of one size, not {sizes[wanted]} and {size}")
		for axis, terms in self.sums.items():
			if (total := self.with_sums(sizes)[axis]) != (size := sizes.pop(axis)):
				first = (self.places(term)[0] if isinstance(term, str) else term for term in terms)
				parts = " plus ".join(str(at) if isinstance(at, int) else f"axis {at[1]} of {at[0]}" for at in first)
				raise refusal(f"{self.describe(axis)} is {size}, but must be {total}: {parts}")
		for axis, size in sizes.items():
			if size % self.multiples[axis]:
				raise refusal(f"{self.describe(axis)} is {size}, which is not a multiple of {self.multiples[axis]}")
			if not any(size in self.values(axis, profile) for profile in range(len(self.profiles))):
				raise refusal(f"{self.describe(axis)} is {size}, which is outside its range")
		distances = {
			index: sum(abs(math.log((size or 0.5) / (profile[axis].opt or 0.5))) for axis, size in sizes.items())
			for index, profile in enumerate(self.profiles)
			if all(size in self.values(axis, index) for axis, size in sizes.items())
		}
		if not distances:
			raise refusal("no single profile holds all these sizes")
		return min(distances, key=distances.__getitem__), sizes

	def summary(self) -> list[str]:
		"""Returns a line for each profile, such as "x [1..32, 3, 224, 224]"."""

		def text(size: int | str | None, profile: int) -> str:
			if not isinstance(size, str):
				return str(size)
			sizes = self.values(size, profile)
			step = f" by {sizes.step}" if sizes.step > 1 else ""
			return str(sizes.start) if len(sizes) == 1 else f"{sizes.start}..{sizes.stop - 1}{step}"

		return [
			", ".join(f"{spec.name} [{', '.join(text(size, profile) for size in spec.shape)}]" for spec in self.inputs)
			for profile in range(len(self.profiles))
		]


def default_axis_name(tensor: str, index: int) -> str:
	"""Returns the name of a dynamic axis that the user has not named."""
	return f"{tensor}_axis{index}"


def unknown_input(name: str, names: Sequence[str]) -> ExportError:
	"""Returns the error for an input name that is not among the model's `names`."""
	return ExportError(f"the model has no input {name!r}.", remedy=f"Its inputs are: {', '.join(map(repr, names))}.")
