"""A detector's export, called as torchvision's model is."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..artifact.manifest import Manifest
from ..errors import ExportError
from ..runtime.batches import results_in_order
from ..runtime.device import Tensors
from ..runtime.layer import Module
from ..runtime.module import ExportedModule, OnLimit, report_limit
from ..spec.nesting import is_array, is_tensor
from ..spec.shapes import ShapeSpace
from .masks import pasted


class DetectorModule(Module):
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

	def forward(self, images: Any, targets: Any = None) -> list[Tensors]:
		"""Returns the detections for each image [C, H, W]. `targets` is ignored, as in eval mode."""
		runs = [(places, batch.shape[2:], self.batched(batch)) for places, batch in self._batches(images)]
		return self._in_order(runs)  # only now, as this waits for the GPU

	def map(self, batches: Iterable[Any]) -> Iterator[list[Tensors]]:
		"""Yields the detections for each list of images, whose targets are dropped. See `ExportedModule.map`."""

		def start(item: Any) -> Callable[[], list[Tensors]]:
			runs = [
				(places, batch.shape[2:], self.batched.begin({self._argument: batch}))
				for places, batch in self._batches(images_of(item))
			]
			return lambda: self._in_order([(places, size, finish()) for places, size, finish in runs])

		return results_in_order(start, batches, self.batched.ahead)

	def bind(self, images: Any) -> Callable[[], list[Tensors]]:
		"""Returns a function that runs on whatever the batch [N, C, H, W] then holds. See `ExportedModule.bind`."""
		if not is_array(images):
			raise ExportError(
				f"a detector binds one tensor [N, C, H, W], not a {type(images).__name__}.",
				remedy="Make one buffer for the batch, and write the images into it.",
			)
		run = self.batched.bind(images)
		shape = self.batched.take("images", images).shape
		return lambda: self._trim(run(), shape[2:], range(shape[0]))

	def _batches(self, images: Any) -> Iterator[tuple[list[int], Any]]:
		"""Batches of sizes that the export takes, each after the places of its images in the list."""
		if not (isinstance(images, list | tuple) or is_array(images)):
			raise ExportError(f"a detector takes a list of images [C, H, W], not a {type(images).__name__}.")
		images = list(map(self._taken, self._taken(images)))
		groups: dict[object, list[int]] = {}
		for place, image in enumerate(images):
			if not is_array(image) or image.ndim != 3 or "float" not in str(image.dtype):
				given = f"{image.dtype} {list(image.shape)}" if is_array(image) else f"a {type(image).__name__}"
				raise ExportError(f"a detector takes a list of float images [C, H, W], but item {place} is {given}.")
			groups.setdefault((image.shape, str(image.dtype), getattr(image, "device", "cpu")), []).append(place)
		for places in groups.values():
			allowed = self._batch_sizes(images[places[0]].shape)
			while places:
				count = max((size for size in allowed if size <= len(places)), default=allowed[0])
				chosen = places[:count]
				places = places[count:]
				first, *rest = (images[place] for place in chosen + chosen[:1] * (count - len(chosen)))
				stack = np.stack if isinstance(first, np.ndarray) else self.batched.stack
				yield chosen, stack([first, *rest]) if rest else first[None]

	def _taken(self, value: Any) -> Any:
		"""NumPy's arrays stay as they are, so that the results are NumPy's too."""
		return self.batched.take("images", value) if is_array(value) and not isinstance(value, np.ndarray) else value

	def _in_order(self, runs: Sequence[tuple[list[int], Sequence[int], Tensors]]) -> list[Tensors]:
		results: dict[int, Tensors] = {}
		for places, size, padded in runs:
			results.update(zip(places, self._trim(padded, size, places)))
		return [results[place] for place in range(len(results))]

	def _trim(self, padded: Tensors, size: Sequence[int], places: Sequence[int]) -> list[Tensors]:
		rows = {key: list(padded[key]) for key in self._spec.keys}
		counts = padded["count"].tolist()  # this waits for the GPU, so it comes as late as it can
		if self._on_limit != "ignore" and (problem := self._spec.limit_hit(padded["limit"].tolist(), places)):
			report_limit(self._on_limit, problem, None)
		results = [{key: values[row][:count] for key, values in rows.items()} for row, (count,) in enumerate(counts)]
		for result in results if "masks" in rows else ():
			result["masks"] = _in_image(result["masks"], result["boxes"], size)
		return results


def _in_image(masks: Any, boxes: Any, size: Sequence[int]) -> Any:
	if is_tensor(masks):
		from torchvision.models.detection.roi_heads import paste_masks_in_image

		return paste_masks_in_image(masks[:, None], boxes, size)
	if isinstance(masks, np.ndarray):
		return pasted(masks, boxes, size)
	return masks.device.take(pasted(masks.numpy(), boxes.numpy(), size)).to(masks.device)


def images_of(call: Any) -> Any:
	"""Returns the images of a sample. Targets that come with them, as from a loader, are of no use in eval mode."""
	if isinstance(call, Mapping):
		return call.get("images")
	if is_array(call):
		return call[None] if getattr(call, "ndim", 4) == 3 else call
	is_arguments = (
		isinstance(call, list | tuple) and call and not (is_array(call[0]) and getattr(call[0], "ndim", 3) < 4)
	)
	return call[0] if is_arguments else call


def _batch_sizes(space: ShapeSpace, image: Sequence[int]) -> list[int]:
	"""Those of the profiles that hold the image. With none, a run of it will say what is wrong."""
	sizes: set[int] = set()
	for profile in range(len(space.profiles)):
		batch, *rest = ([s] if isinstance(s, int) else space.values(str(s), profile) for s in space.inputs[0].shape)
		if all(size in values for size, values in zip(image, rest)):
			sizes.update(batch)
	return sorted(sizes) or [space.shapes(space.corner(0, "min"))[space.inputs[0].name][0]]
