"""The arguments and the error handling that the scripts share."""

import argparse
import io
import sys
from collections.abc import Callable
from pathlib import Path

from torch2trtkit import ExportError

from .errors import InputError
from .folder import Folder, read_folder
from .generate import find_data
from .model import YoloV4Tiny
from .weights import load_weights

OUT = Path("out/yolov4tiny")


def new_parser(description: str | None, *options: str) -> argparse.ArgumentParser:
    """`options` are among "weights", "data" and "runner"."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if "weights" in options:
        parser.add_argument("--weights", type=Path, default=OUT / "weights.pth", help="default: %(default)s")
    if "data" in options:
        parser.add_argument("--data", type=Path, help="a folder in YOLO's text format; default: generated shapes")
    if "runner" in options:
        runner = parser.add_mutually_exclusive_group()
        runner.add_argument("--engine", type=Path, help="run this engine instead of PyTorch")
        runner.add_argument("--onnx", type=Path, help="run the ONNX file of this export instead of PyTorch")
    return parser


def load(arguments: argparse.Namespace) -> tuple[YoloV4Tiny, Folder]:
    """What --weights and --data name."""
    network = load_weights(arguments.weights)
    return network, read_folder(find_data(arguments.data, arguments.weights.parent, network.size), network.names)


def positive(text: str) -> int:
    if int(text) <= 0:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def run(main: Callable[[], None]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a class name may have letters that the console lacks
    try:
        main()
    except (InputError, ExportError, OSError) as error:
        sys.exit(f"error: {error}")
