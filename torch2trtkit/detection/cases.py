"""The test cases of one of torchvision's detectors."""

from __future__ import annotations

import itertools
import random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ..artifact.vectors import PYTORCH, Case
from ..capture import Captured
from ..capture.model import borrowed
from ..compare.candidates import IMAGE
from ..errors import ExportError, summarize
from ..inputs.examples import Examples
from ..inputs.plan import Point, plan
from ..provenance import source
from ..spec.shapes import ShapeSpace


def detector_cases(model: Any, examples: Examples, captured: Captured) -> list[Case]:
    """Returns a detector's test cases, for which the untouched model runs on each image alone."""
    from .candidates import examine  # which loads torchvision

    space = captured.space
    device = examples.inputs[0]["images"].device
    given = [image.detach() for example in examples.inputs for image in example["images"]]
    variants = itertools.count()
    cases = []
    points = plan(space, examples.shapes, captured.edges)
    points += [p for p in _largest(model.transform, space) if all(p.sizes != other.sizes for other in points)]
    with borrowed(model):
        for point in points:
            if point.example is None:
                count, _, *size = space.shapes(point.sizes)["images"]
                images = torch.stack([_varied(given, next(variants), size) for _ in range(count)])
            else:
                images = examples.inputs[point.example]["images"]
            case = Case(point.name, point.profile, {"images": np.array(images.numpy(force=True), order="C")})
            try:
                outputs, tables = zip(*(examine(model, image.to(device, copy=True)) for image in images))
            except Exception as error:
                raise ExportError(
                    f"the model fails in PyTorch on {case}.",
                    source.of_exception(error),
                    summarize(error),
                    remedy="Narrow `dynamic_axes` to the sizes that the model takes.",
                ) from error
            for image, table in enumerate(tables):
                for stage in table.keys() & {"proposals", "detections"}:
                    table[stage][:, IMAGE] = image
            case.outputs[PYTORCH] = {
                key: torch.stack([o[key] for o in outputs]).numpy(force=True) for key in outputs[0]
            }
            case.candidates = {key: torch.cat([t[key] for t in tables]).numpy(force=True) for key in tables[0]}
            cases.append(case)
    return cases


def _varied(given: list[torch.Tensor], variant: int, size: list[int]) -> torch.Tensor:
    """A new view of one of the user's images. Noise would leave few of its objects to compare."""
    rng = random.Random(variant)
    image = given[variant % len(given)].cpu()
    rows, columns = (slice(rng.randint(0, side // 8), side - rng.randint(0, side // 8)) for side in image.shape[1:])
    view = image[None, :, rows, columns].flip([3] * (variant // len(given) % 2))
    return F.interpolate(view, size, mode="bilinear")[0] * rng.uniform(0.85, 1)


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
