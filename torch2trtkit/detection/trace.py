"""Captures one of torchvision's detectors, with its list of images as one batch."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from ..capture import Captured, capture
from ..capture.model import borrowed
from ..capture.sizes.baked import settle
from ..capture.sizes.guards import Guard
from ..capture.state.find_state import find_state
from ..errors import ExportError
from ..inputs.examples import Examples, read_examples
from ..inputs.sample_store import SampleStore
from ..inputs.thinned_store import ThinnedStore
from ..modules import swap
from ..modules.detection import is_detector
from ..modules.detection.results import by_size, stacked
from ..spec.axes import read_axes
from ..spec.detector import DetectorSpec
from ..spec.shapes import Range, Shapes, ShapeSpace
from ..spec.targets import Target
from .module import images_of
from .resized import LARGEST_SIDE, compute_resized

_LIMITS = ("max_candidates", "max_rounds", "max_proposal_rounds")
_TRACED = (288, 352)
"""A resized size that is quick to run, and leaves no feature map 1 wide, which torch would bake in."""
_AXES = 'Write it like {"images": {0: (1, 4, 8), 2: (480, 800, 1333), 3: (480, 1216, 1333)}}: count, height and width.'


class _Batched(nn.Module):
	def __init__(self, detector: Any, most_cells: Mapping[str, int] | None = None) -> None:
		super().__init__()
		self.detector = detector
		self.most_cells = most_cells
		self.training = False

	def forward(self, images: Tensor, others: Sequence[Tensor] = (), resized: Sequence[Tensor] = ()) -> Any:
		# Trial runs may have a resized size that no image leads to, and which the bounds do not cover.
		most_cells = self.most_cells if torch.compiler.is_exporting() else None
		return self.detector.padded(images, *others, sizes=[tuple(one.shape) for one in resized], most_cells=most_cells)


def is_stock_detector(model: nn.Module) -> bool:
	"""Returns whether `model` is one of torchvision's detectors, with its own forward.

	A subclass with another forward is a model that calls a detector.
	"""
	if not is_detector(model):
		return False
	from ..modules.detection.replace import has_stock_forward

	return has_stock_forward(model)


def detector_replacements(model: nn.Module, dtypes: Iterable[torch.dtype] = ()) -> swap.Replacements:
	"""Returns the replacements for a detector's stages. Raises if it has a part that they cannot stand for."""
	from ..modules.detection import mixing, replace

	_require_float32(model, dtypes)
	if problem := replace.obstacle(model):
		raise ExportError(f"this {type(model).__name__} cannot be exported: {problem}.")
	try:
		return replace.replacements(model, own_forward=True)
	except mixing.Overridden as error:
		raise ExportError(
			"the detector has code of its own where the export puts its replacements.",
			str(error),
			remedy="Move that code before or after the model, or into its backbone or heads, which are exported whole.",
		) from None


def _require_float32(model: nn.Module, dtypes: Iterable[torch.dtype]) -> None:
	if {*dtypes, *(weight.dtype for weight in model.parameters())} != {torch.float32}:
		raise ExportError(
			"a detector and its images must be float32, as boxes are not exact in half precision.",
			remedy='Export model.float() with precision="fp16".',
		)


def examples_of(model: nn.Module, batches: Sequence[Tensor]) -> Examples:
	"""Returns the example of a call on one batch, or on images of several sizes that are a batch each."""
	return read_examples(_Batched(model), (batches[0], batches[1:]), None, ())


def require_no_state(model: nn.Module, examples: Examples) -> None:
	"""Raises if the detector has been given a part with state."""
	if state := find_state(model, examples, []):
		raise ExportError(
			f"the detector changes {', '.join([*state.attributes, *state.written])}, and an export of one of "
			"torchvision's detectors has no state.",
			remedy="Take that write out of the detector.",
		)


def read_images(
	model: nn.Module,
	args: Any,
	kwargs: Mapping[str, Any] | None,
	samples: Iterable[Any],
	store: SampleStore | ThinnedStore | None = None,
) -> Examples:
	"""Reads the example and the samples of a detector. Each list of images becomes a batch for each size in it."""
	if isinstance(samples, Tensor | Mapping) or not isinstance(samples, Iterable):
		raise ExportError(f"`samples` is a {type(samples).__name__}.", remedy="Write samples=[([image],), ...].")
	batches = _batches(itertools.chain([kwargs if kwargs and "images" in kwargs else args], samples))
	first = next(batches)
	_require_float32(model, [first.dtype])
	return read_examples(_Batched(model), first, None, batches, store)


def _batches(calls: Iterable[Any]) -> Iterator[Tensor]:
	for number, call in enumerate(calls):
		images = images_of(call)
		try:
			if not (groups := by_size(images)):
				raise ValueError("it holds no image.")
		except ValueError as error:
			raise ExportError(f"{f'sample {number - 1}' if number else 'the example'} does not fit: {error}") from None
		yield from (stacked(images, places) for places in groups)


def describe_detector(detector: Any) -> DetectorSpec:
	"""Returns a detector's output keys, NMS thresholds and limits.

	Raises for a limit that is not a positive integer.
	"""
	for name in _LIMITS:
		if not (isinstance(getattr(detector, name), Integral) and getattr(detector, name) > 0):
			raise ExportError(f"model.{name} is {getattr(detector, name)!r}, but must be a positive whole number.")
	rpn = getattr(detector, "rpn", None)
	thresholds = float(getattr(detector, "roi_heads", detector).nms_thresh), rpn and float(rpn.nms_thresh)
	limits: dict[str, Any] = {name: int(getattr(detector, name)) for name in _LIMITS}
	return DetectorSpec(list(detector.keys), *thresholds, **limits)


def capture_detector(detector: Any, examples: Examples, space: ShapeSpace, target: Target, opset: int) -> Captured:
	"""Captures a detector that has its replacements in place.

	The resized size of each input is traced as the shape of another, which a pass then computes from the first.
	"""
	if not isinstance(space.inputs[0].shape[1], int):
		raise ExportError(
			"axis 1 of images is dynamic, but the list counts as axis 0, so it is the channels.", remedy=_AXES
		)
	if empty := [axis for axis in space.axes if any(not profile[axis].min for profile in space.profiles)]:
		raise ExportError(f"{space.describe(empty[0])} may be 0, but a detector needs an image.", remedy="Start at 1.")
	transform = detector.transform
	images, *others = batches = list(examples.inputs[0].values())
	if transform.fixed_size is not None or all(isinstance(n, int) for spec in space.inputs for n in spec.shape[2:]):
		return capture(_Batched(detector), examples, space, target, opset)

	corners = [space.shapes(space.corner(p, end)) for p in range(len(space.profiles)) for end in ("min", "max")]
	shapes = [shape for corner in corners for shape in corner.values()]
	heights, widths = ((min(shape[axis] for shape in shapes), max(shape[axis] for shape in shapes)) for axis in (2, 3))
	sides = range(min(*heights, *widths), max(*heights, *widths) + 1)
	if max(sides[-1], transform.min_size[-1], transform.max_size) > LARGEST_SIDE:
		raise ExportError(f"a detector's images can be dynamic up to {LARGEST_SIDE} pixels a side.", remedy=_AXES)
	tall = transform.resized_size(heights[1], widths[0])
	wide = transform.resized_size(heights[0], widths[1])
	# A pixel to spare at both ends, for torchvision's rounding.
	ends = [(max(1, wide[0] - 1), tall[0] + 1), (max(1, tall[1] - 1), wide[1] + 1)]
	ranges = {axis: (low, min(max(low, _TRACED[axis]), high), high) for axis, (low, high) in enumerate(ends)}
	resized = {f"resized.{n}": images.new_zeros([size for _, size, _ in ranges.values()]) for n in range(len(batches))}
	stand_ins = {name: tensor.shape for name, tensor in resized.items()}
	extra = read_axes(dict.fromkeys(resized, ranges), dict.fromkeys(resized, "float32"), [stand_ins])
	extended = ShapeSpace(
		(*space.inputs, *extra.inputs),
		tuple(profile | extra.profiles[0] for profile in _with_small_batches(space)),
		space.multiples | extra.multiples,
	)
	root = _Batched(detector, _most_cells(detector, images, max(tall[0], wide[1]) + 1, is_square=bool(others)))
	example = read_examples(root, (images, others, [*resized.values()]), None, ())
	captured = capture(root, example, extended, target, opset)
	compute_resized(captured.trace.model, transform.min_size[-1], transform.max_size, sides)
	if others:
		return Captured(captured.trace, space, [])

	def on_images(guard: Guard) -> Guard:
		def holds(shapes: Shapes) -> bool:
			return guard.holds({**shapes, "resized.0": transform.resized_size(*shapes["images"][2:])})

		return replace(guard, places=(*guard.places, ("images", 2), ("images", 3)), holds=holds)

	failing_guards = list(dict.fromkeys(failing.guard for failing in captured.failing_guards))
	return Captured(captured.trace, *settle(list(map(on_images, failing_guards)), space))


def _with_small_batches(space: ShapeSpace) -> Iterator[dict[str, Range]]:
	"""Yields the profiles with an opt of two images, which is what PyTorch runs and traces for an example of one."""
	axis = space.inputs[0].shape[0]
	for profile in space.profiles:
		if isinstance(axis, str) and profile[axis].min == 1:
			profile = profile | {axis: profile[axis]._replace(opt=min(2, profile[axis].max))}
		yield profile


def _most_cells(detector: Any, like: Tensor, longest: int, *, is_square: bool) -> dict[str, int]:
	"""The pixels of each feature map, at most, for any image whose resized sides are at most `longest`.

	A tall and a wide image share a canvas that `is_square`.
	"""
	transform = detector.transform
	longest = min(longest, transform.max_size)
	size = (longest if is_square else min(transform.min_size[-1], transform.max_size), longest)

	def cells(images: Tensor) -> dict[str, int]:
		with borrowed(detector):
			wide, tall = (detector.features(transform.padded(images, shape)) for shape in (size, size[::-1]))
		return {name: max(maps[name].shape[2:].numel() for maps in (wide, tall)) for name in wide}

	try:
		return cells(like[:0])  # an empty batch has the shapes for no work
	except Exception:  # not every backbone takes one
		return cells(like[:1])
