"""The arguments that the scripts share."""

import argparse
from pathlib import Path

from ..common.command import make_parser, user_path
from ..common.errors import InputError
from .folder import Folder, read_folder
from .generate import find_data
from .model import YoloV4Tiny
from .weights import is_darknets, load_weights

OUT = Path("out/yolov4tiny")


def new_parser(description: str | None, *options: str) -> argparse.ArgumentParser:
	"""Returns a parser with the shared `options`. "weights" may be Darknet's, unless the script "trains"."""
	parser = make_parser(OUT, "YOLO's text format", description, *options)
	if "weights" in options and "trains" not in options:
		parser.add_argument("--cfg", type=user_path, help="for a .weights file; default: beside it, or yolov4-tiny.cfg")
		parser.add_argument("--names", type=user_path, help="its classes, one a line; default: beside it, or COCO's")
	return parser


def load(arguments: argparse.Namespace) -> tuple[YoloV4Tiny, Folder]:
	"""Loads the network that --weights names, and the data set that --data names."""
	network = load_weights(arguments.weights, getattr(arguments, "cfg", None), getattr(arguments, "names", None))
	if arguments.data is None and is_darknets(arguments.weights):
		raise InputError("Darknet's weights were not trained on the generated shapes. Pass their data set as --data.")
	return network, read_folder(find_data(arguments.data, arguments.weights.parent, network.size), network.names)
