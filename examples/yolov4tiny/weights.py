"""The weights file: a state dict, with the class names and the input size. Darknet's is read too."""

import zipfile
from pathlib import Path

from ..common.errors import InputError
from ..common.weights import opened_weights, write_weights
from .darknet import load_darknet
from .model import YoloV4Tiny, default_heads

_FORMAT = 1


def save_weights(network: YoloV4Tiny, path: Path) -> None:
	"""Saves the network's weights with its class names and input size."""
	if network.stretches or network.heads != default_heads(network.size):
		raise InputError("a weights file of this example has no place for the settings of a Darknet .cfg file.")
	write_weights(network, path, _FORMAT, names=network.names, size=network.size)


def is_darknets(path: Path) -> bool:
	"""Returns whether a file is named as Darknet's weights, and was not written by `save_weights`."""
	return path.suffix.lower() == ".weights" and path.is_file() and not zipfile.is_zipfile(path)


def load_weights(path: Path, cfg: Path | None = None, names: Path | None = None) -> YoloV4Tiny:
	"""Builds the network that `save_weights` or Darknet saved, on the CPU and in eval mode."""
	if is_darknets(path):
		return load_darknet(path, cfg, names)
	if (cfg or names) and path.is_file():
		raise InputError(f"--cfg and --names are for a .weights file of Darknet's, which {path} is not.")
	with opened_weights(path, _FORMAT) as saved:
		network = YoloV4Tiny(saved["names"], saved["size"])
		network.load_state_dict(saved["state_dict"])
	return network.eval()
