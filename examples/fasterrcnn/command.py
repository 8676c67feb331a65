"""The arguments that the scripts share."""

import argparse
from functools import partial
from pathlib import Path

from ..common.command import make_parser
from .folder import Folder, read_folder
from .generate import find_data
from .model import Trained, load_weights

OUT = Path("out/fasterrcnn")
new_parser = partial(make_parser, OUT, "COCO's format")


def load(arguments: argparse.Namespace) -> tuple[Trained, Folder]:
	"""Loads the model that --weights names, and the data set that --data names."""
	trained = load_weights(arguments.weights)
	return trained, read_folder(find_data(arguments.data, arguments.weights.parent, trained.size), trained.names)
