"""Opens images, and draws detections on them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from .errors import InputError


class Detection(NamedTuple):
    """One object that a detector has found in an image."""

    category: int
    score: float
    box: list[float]
    """Corners, in pixels of the image."""


def open_image(path: Path) -> Image.Image:
    """Opens an image in RGB, turned upright as an annotation tool shows it."""
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # which `convert` would clip
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return upright.convert("RGB")
    except OSError as error:
        raise InputError(f"cannot read the image {path}: {error.strerror or error}.") from error


def draw_detections(
    find: Callable[[Image.Image], list[Detection]], names: Sequence[str], source: Path, output: Path, lowest: float
) -> None:
    """Prints the detections in `source` that score `lowest` or more, and draws them on a copy at `output`."""
    image = open_image(source)
    if output.exists() and output.samefile(source):
        raise InputError(f"{output} is the input. Pass another --output.")
    if output.suffix.lower() not in Image.registered_extensions():
        raise InputError(f"{output} must end in an image format, such as .jpg or .png.")
    objects = [one for one in find(image) if one.score >= lowest]
    draw = ImageDraw.Draw(image)
    line = max(1, max(image.size) // 300)
    for category, score, box in objects:
        colour = f"hsv({category * 137 % 360}, 100%, 100%)"
        text = f"{names[category]} {score:.2f}"
        draw.rectangle(box, outline=colour, width=line)
        draw.text((box[0], max(0, box[1] - 12 * line)), text, colour, font_size=10 * line)
        print(f"{text} at {[round(value) for value in box]}")
    output.parent.mkdir(parents=True, exist_ok=True)
    image.save(output)
    print(f"drew {len(objects)} boxes in {output}")
