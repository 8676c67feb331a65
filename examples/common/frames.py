"""Exports and runs a detector that takes uint8 BGR frames [B, H, W, 3], and gives `Detections` in their pixels."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from torch2trtkit import Export, export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.artifact.manifest import find_export
from torch2trtkit.modules import Detections
from torch2trtkit.spec import targets

from .errors import InputError
from .pictures import Detection, as_frame

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LARGEST = 4096
"""The longest side that an export takes."""


def export_frames(
	detector: nn.Module,
	pictures: Sequence[Image.Image],
	path: Path,
	precision: str = "fp16",
	target: str | None = None,
	batch: int = 1,
) -> Export:
	"""Exports the detector for 1 to `batch` frames, tuned for 1080p, and verifies it on `pictures`.

	A `path` that ends in .onnx gets no engine.
	"""
	dtype = torch.uint8 if target is None or targets.find(target).uint8 else torch.int32
	first, *others = (_thinned(as_frame(picture), 1920)[0].to(DEVICE, dtype).contiguous() for picture in pictures)
	axes = {0: (1, batch, batch)} if batch > 1 else {}
	axes |= {1: (1, 1080, LARGEST), 2: (1, 1920, LARGEST)}
	export = export_onnx if path.suffix == ".onnx" else export_engine
	options: dict[str, Any] = {"dynamic_axes": {"frames": axes}, "precision": precision, "target": target}
	return export(detector.to(DEVICE), first, path, samples=others, **options)


def load_export(path: Path, *, on_cpu: bool = False) -> tuple[Any, torch.dtype]:
	"""Loads what `export_frames` wrote, and returns it with the dtype of its frames."""
	frames = find_export(path)[1].space.inputs[0]
	if frames.name != "frames":
		raise InputError(f"{path} takes no frames: it is from an older version, or another program. Export it again.")
	return load_onnx(path) if on_cpu else load_engine(path), getattr(torch, frames.dtype)


class Runner:
	"""Runs a detector on an engine, on ONNX Runtime, or else in PyTorch.

	`names` are those of its classes. It may have `spare` further ones, whose detections are dropped.
	"""

	def __init__(
		self,
		detector: nn.Module,
		names: Sequence[str],
		engine: Path | None = None,
		onnx: Path | None = None,
		spare: int = 0,
	) -> None:
		self.names = names
		self._classes = len(names) + spare
		self._dtype = torch.uint8
		self._map: Callable[[Iterable[Tensor]], Iterator[Detections]]
		if path := engine or onnx:
			loaded, self._dtype = load_export(path, on_cpu=not engine)
			self._map = loaded.map
		else:
			call = torch.no_grad()(detector.to(DEVICE))
			self._map = lambda frames: (call(frame.to(DEVICE)) for frame in frames)

	def find(self, frames: Iterable[Tensor]) -> Iterator[tuple[Tensor, list[Detection]]]:
		"""Yields each frame, [1, H, W, 3], with its detections, best first. An engine reads a few frames ahead."""
		pending: deque[tuple[Tensor, int]] = deque()

		def inputs() -> Iterator[Tensor]:
			for frame in frames:
				thinned, step = _thinned(frame, LARGEST)
				pending.append((frame, step))
				yield thinned.to(self._dtype)

		for result in self._map(inputs()):
			frame, step = pending.popleft()
			boxes, scores, classes = (part[0, : int(result.count)] for part in result[1:])
			if (classes >= self._classes).any():
				raise InputError("the export has more classes than --weights. Pass those that it was made from.")
			found = map(Detection, classes.tolist(), scores.tolist(), (boxes * step).tolist())
			yield frame, [one for one in found if one.category < len(self.names)]


def _thinned(frame: Tensor, largest: int) -> tuple[Tensor, int]:
	"""Returns every so many rows and columns of a frame, so that no side is above `largest`, and that step."""
	step = math.ceil(max(frame.shape[1:3]) / largest)
	return frame[:, ::step, ::step], step
