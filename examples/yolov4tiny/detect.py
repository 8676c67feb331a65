"""Detects objects in an image, prints them, and draws their boxes on a copy.

python -m examples.yolov4tiny.detect IMAGE [--engine PATH] [--output PATH]
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw

from . import command
from .errors import InputError
from .images import as_input, letterbox, open_image
from .model import YoloV4Tiny
from .runner import Runner, choose_runner
from .weights import load_weights


class Found(NamedTuple):
    category: int
    score: float
    box: list[float]
    """Corners, in pixels of the image."""


def find(runner: Runner, images: Sequence[Image.Image], size: int) -> list[list[Found]]:
    """The objects in each image, best first."""
    placed = [letterbox(image, size) for image in images]
    found = []
    for image, place, count, boxes, scores, classes in zip(images, placed, *runner(as_input(placed))):
        pixels = place.to_shares(boxes) * torch.tensor(image.size * 2)
        found.append(list(map(Found, classes[: int(count)].tolist(), scores.tolist(), pixels.tolist())))
    return found


def detect(runner: Runner, network: YoloV4Tiny, source: Path, output: Path, lowest: float = 0.25) -> None:
    image = open_image(source)
    if output.exists() and output.samefile(source):
        raise InputError(f"{output} is the input. Pass another --output.")
    if output.suffix.lower() not in Image.registered_extensions():
        raise InputError(f"{output} must end in an image format, such as .jpg or .png.")
    objects = [one for one in find(runner, [image], network.size)[0] if one.score >= lowest]
    draw, line = ImageDraw.Draw(image), max(1, max(image.size) // 300)
    for category, score, box in objects:
        colour, text = f"hsv({category * 137 % 360}, 100%, 100%)", f"{network.names[category]} {score:.2f}"
        draw.rectangle(box, outline=colour, width=line)
        draw.text((box[0], max(0, box[1] - 12 * line)), text, colour, font_size=10 * line)
        print(f"{text} at {[round(value) for value in box]}")
    output.parent.mkdir(parents=True, exist_ok=True)
    image.save(output)
    print(f"drew {len(objects)} boxes in {output}")


def main() -> None:
    parser = command.new_parser(__doc__, "weights", "runner")
    parser.add_argument("image", type=Path)
    parser.add_argument("--output", type=Path, default=command.OUT / "detections.png", help="default: %(default)s")
    parser.add_argument("--score", type=float, default=0.25, help="the lowest to draw; default: %(default)s")
    arguments = parser.parse_args()
    network = load_weights(arguments.weights)
    runner = choose_runner(network, arguments.engine, arguments.onnx)
    detect(runner, network, arguments.image, arguments.output, arguments.score)


if __name__ == "__main__":
    command.run(main)
