"""A detector's export, called as torchvision's model is."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from torch import Tensor, nn

from ..artifact.manifest import Manifest
from ..errors import ExportError
from ..modules.detection.results import by_size, stacked, trimmed
from ..runtime.batches import results_in_order
from ..runtime.module import ExportedModule, OnLimit, Tensors, report_limit
from ..spec.shapes import ShapeSpace


class DetectorModule(nn.Module):
	"""A loaded detector, which takes a list of images and returns a dict for each.

	Images of one size share a run. So each gets the result that it would get alone, and a list may be any length.
	"""

	def __init__(self, batched: ExportedModule, manifest: Manifest, on_limit: OnLimit) -> None:
		super().__init__()
		assert manifest.report.detector is not None
		self.batched = batched
		self._spec = manifest.report.detector
		self._on_limit = on_limit
		self._argument = next(iter(manifest.signature["arguments"]))
		self._batch_sizes = lru_cache(1024)(partial(_batch_sizes, manifest.space))
		self.eval()

	def forward(self, images: Sequence[Tensor] | Tensor, targets: Any = None) -> list[Tensors]:
		"""Returns the detections for each image [C, H, W]. `targets` is ignored, as in eval mode."""
		runs = [(places, batch.shape[2:], self.batched(batch)) for places, batch in self._batches(images)]
		return self._in_order(runs, depth=7)  # only now, as this waits for the GPU

	def map(self, batches: Iterable[Any]) -> Iterator[list[Tensors]]:
		"""Yields the detections for each list of images, whose targets are dropped. See `ExportedModule.map`."""

		def start(item: Any) -> Callable[[], list[Tensors]]:
			runs = [
				(places, batch.shape[2:], self.batched.begin({self._argument: batch}))
				for places, batch in self._batches(images_of(item))
			]
			return lambda: self._in_order([(places, size, finish()) for places, size, finish in runs], depth=6)

		return results_in_order(start, batches, self.batched.ahead)

	def bind(self, images: Tensor) -> Callable[[], list[Tensors]]:
		"""Returns a function that runs on whatever the batch [N, C, H, W] then holds. See `ExportedModule.bind`."""
		if not isinstance(images, Tensor):
			raise ExportError(
				f"a detector binds one tensor [N, C, H, W], not a {type(images).__name__}.",
				remedy="Make one buffer for the batch, and write the images into it.",
			)
		run = self.batched.bind(images)
		return lambda: self._trim(run(), images.shape[2:], range(len(images)), depth=4)

	def _batches(self, images: Sequence[Tensor] | Tensor) -> Iterator[tuple[list[int], Tensor]]:
		"""Batches of sizes that the export takes, each after the places of its images in the list."""
		try:
			groups = by_size(images)
		except ValueError as error:
			raise ExportError(str(error)) from None
		for places in groups:
			allowed = self._batch_sizes(images[places[0]].shape)
			while places:
				count = max((size for size in allowed if size <= len(places)), default=allowed[0])
				chosen = places[:count]
				places = places[count:]
				yield chosen, stacked(images, chosen + chosen[:1] * (count - len(chosen)))

	def _in_order(self, runs: Sequence[tuple[list[int], Sequence[int], Tensors]], depth: int) -> list[Tensors]:
		results: dict[int, Tensors] = {}
		for places, size, padded in runs:
			results.update(zip(places, self._trim(padded, size, places, depth)))
		return [results[place] for place in range(len(results))]

	def _trim(self, padded: Tensors, size: Sequence[int], places: Sequence[int], depth: int) -> list[Tensors]:
		limits: list[int] = []
		results = trimmed(padded, self._spec.keys, size, limits)
		if self._on_limit != "ignore" and (problem := self._spec.limit_hit(limits, places)):
			report_limit(self._on_limit, problem, None, depth)
		return results


def images_of(call: Any) -> Any:
	"""Returns the images of a sample. Targets that come with them, as from a loader, are of no use in eval mode."""
	if isinstance(call, Mapping):
		return call.get("images")
	if isinstance(call, Tensor):
		return call[None] if call.ndim == 3 else call
	is_arguments = isinstance(call, list | tuple) and call and not (isinstance(call[0], Tensor) and call[0].ndim < 4)
	return call[0] if is_arguments else call


def _batch_sizes(space: ShapeSpace, image: Sequence[int]) -> list[int]:
	"""Those of the profiles that hold the image. With none, a run of it will say what is wrong."""
	sizes: set[int] = set()
	for profile in range(len(space.profiles)):
		batch, *rest = ([s] if isinstance(s, int) else space.values(str(s), profile) for s in space.inputs[0].shape)
		if all(size in values for size, values in zip(image, rest)):
			sizes.update(batch)
	return sorted(sizes) or [space.shapes(space.corner(0, "min"))[space.inputs[0].name][0]]
