"""Detects objects in an image, prints them, and draws their boxes on a copy.

python -m examples.fasterrcnn.detect IMAGE [--engine PATH] [--output PATH]
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

import torch2trtkit

from ..common.command import run, user_path
from ..common.pictures import Detection, draw_detections
from . import command
from .model import DEVICE, Trained, load_weights


def choose_runner(trained: Trained, engine: Path | None = None, onnx: Path | None = None) -> nn.Module:
    """Returns the model on an engine, on ONNX Runtime, or else in PyTorch. All three are called alike."""
    return torch2trtkit.load_engine(engine) if engine else torch2trtkit.load_onnx(onnx) if onnx else trained.model


@torch.no_grad()
def find(runner: nn.Module, image: Image.Image, names: Sequence[str]) -> list[Detection]:
    """Returns the detections in the image, best first, less those of classes that the head has and `names` lacks."""
    (result,) = runner([to_tensor(image).to(DEVICE)])
    found = map(Detection, (result["labels"] - 1).tolist(), result["scores"].tolist(), result["boxes"].tolist())
    return [one for one in found if one.category < len(names)]


def detect(runner: nn.Module, names: Sequence[str], source: Path, output: Path, lowest: float = 0.5) -> None:
    """Prints the detections in the image at `source`, and draws them on a copy at `output`."""
    draw_detections(lambda image: find(runner, image, names), names, source, output, lowest)


def main() -> None:
    """Runs the model on the image that the command line names."""
    parser = command.new_parser(__doc__, "weights", "runner")
    parser.add_argument("image", type=user_path)
    parser.add_argument("--output", type=user_path, default=command.OUT / "detections.png", help="default: %(default)s")
    parser.add_argument("--score", type=float, default=0.5, help="the lowest to draw; default: %(default)s")
    arguments = parser.parse_args()
    trained = load_weights(arguments.weights)
    runner = choose_runner(trained, arguments.engine, arguments.onnx)
    detect(runner, trained.names, arguments.image, arguments.output, arguments.score)


if __name__ == "__main__":
    run(main)
