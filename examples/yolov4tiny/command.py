"""The arguments that the scripts share."""

import argparse
from functools import partial
from pathlib import Path

from ..common.command import make_parser
from .folder import Folder, read_folder
from .generate import find_data
from .model import YoloV4Tiny
from .weights import load_weights

OUT = Path("out/yolov4tiny")
new_parser = partial(make_parser, OUT, "YOLO's text format")


def load(arguments: argparse.Namespace) -> tuple[YoloV4Tiny, Folder]:
    """Loads the network that --weights names, and the data set that --data names."""
    network = load_weights(arguments.weights)
    return network, read_folder(find_data(arguments.data, arguments.weights.parent, network.size), network.names)
