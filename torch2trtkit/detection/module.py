"""A detector's export, called as torchvision's model is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from torch import Tensor, nn

from ..artifact.manifest import Manifest
from ..errors import ExportError
from ..modules.detection.results import by_size, stacked, trimmed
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
        self._batch_sizes = lru_cache(1024)(partial(_batch_sizes, manifest.space))
        self.eval()

    def forward(self, images: Sequence[Tensor] | Tensor, targets: Any = None) -> list[Tensors]:
        """Returns the detections for each image [C, H, W]. `targets` is ignored, as in eval mode."""
        try:
            groups = by_size(images)
        except ValueError as error:
            raise ExportError(str(error)) from None
        runs = []
        for places in groups:
            allowed = self._batch_sizes(images[places[0]].shape)
            while places:
                count = max((size for size in allowed if size <= len(places)), default=allowed[0])
                chosen = places[:count]
                places = places[count:]
                runs.append((chosen, self.batched(stacked(images, chosen + chosen[:1] * (count - len(chosen))))))
        results: dict[int, Tensors] = {}
        for places, padded in runs:  # only now, as this waits for the GPU
            results.update(zip(places, self._trim(padded, images[places[0]].shape[1:], places, depth=6)))
        return [results[place] for place in range(len(images))]

    def bind(self, images: Tensor) -> Callable[[], list[Tensors]]:
        """Returns a function that runs on whatever the batch [N, C, H, W] then holds. See `ExportedModule.bind`."""
        if not isinstance(images, Tensor):
            raise ExportError(
                f"a detector binds one tensor [N, C, H, W], not a {type(images).__name__}.",
                remedy="Make one buffer for the batch, and write the images into it.",
            )
        run = self.batched.bind(images)
        return lambda: self._trim(run(), images.shape[2:], range(len(images)), depth=4)

    def _trim(self, padded: Tensors, size: Sequence[int], places: Sequence[int], depth: int) -> list[Tensors]:
        limits: list[int] = []
        results = trimmed(padded, self._spec.keys, size, limits)
        if self._on_limit != "ignore" and (problem := self._spec.limit_hit(limits, places)):
            report_limit(self._on_limit, problem, None, depth)
        return results


def _batch_sizes(space: ShapeSpace, image: Sequence[int]) -> list[int]:
    """Those of the profiles that hold the image. With none, a run of it will say what is wrong."""
    sizes: set[int] = set()
    for profile in range(len(space.profiles)):
        batch, *rest = ([s] if isinstance(s, int) else space.values(str(s), profile) for s in space.inputs[0].shape)
        if all(size in values for size, values in zip(image, rest)):
            sizes.update(batch)
    return sorted(sizes) or [space.shapes(space.corner(0, "min"))[space.inputs[0].name][0]]
