"""Detects objects in an image, prints them, and draws their boxes on a copy.

python -m examples.yolov4tiny.detect IMAGE [--weights PATH] [--engine PATH] [--output PATH]
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image

from ..common.command import run, user_path
from ..common.pictures import Detection, draw_detections
from . import command
from .images import as_input, to_square
from .model import YoloV4Tiny
from .runner import Runner, choose_runner
from .weights import load_weights


def find(runner: Runner, images: Sequence[Image.Image], size: int, stretches: bool = False) -> list[list[Detection]]:
    """Returns the detections in each image, best first, with boxes in pixels of that image."""
    placed = [to_square(image, size, stretches) for image in images]
    found = []
    for image, place, count, boxes, scores, classes in zip(images, placed, *runner(as_input(placed))):
        pixels = place.to_fractions(boxes) * torch.tensor(image.size * 2)
        found.append(list(map(Detection, classes[: int(count)].tolist(), scores.tolist(), pixels.tolist())))
    return found


def detect(runner: Runner, network: YoloV4Tiny, source: Path, output: Path, lowest: float = 0.25) -> None:
    """Prints the detections in the image at `source`, and draws them on a copy at `output`."""
    square = network.size, network.stretches
    draw_detections(lambda image: find(runner, [image], *square)[0], network.names, source, output, lowest)


def main() -> None:
    """Runs the detector on the image that the command line names."""
    parser = command.new_parser(__doc__, "weights", "runner")
    parser.add_argument("image", type=user_path)
    parser.add_argument("--output", type=user_path, default=command.OUT / "detections.png", help="default: %(default)s")
    parser.add_argument("--score", type=float, default=0.25, help="the lowest to draw; default: %(default)s")
    arguments = parser.parse_args()
    network = load_weights(arguments.weights, arguments.cfg, arguments.names)
    runner = choose_runner(network, arguments.engine, arguments.onnx)
    detect(runner, network, arguments.image, arguments.output, arguments.score)


if __name__ == "__main__":
    run(main)
