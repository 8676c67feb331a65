"""Reads Darknet's .weights file: a header, and then the float32 numbers of each convolution, with no names."""

import struct
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from ..common.errors import InputError
from ..common.files import read_text
from .cfg import Config, read_config
from .model import YoloV4Tiny

_BYTES_FOR_NO_CLASS = 4 * 5_878_014
_BYTES_FOR_A_CLASS = 4 * 3 * (513 + 257)
"""Each head has three anchors, and each of those a bias and a weight for each of 512 or 256 channels."""


def load_darknet(path: Path, cfg: Path | None = None, names: Path | None = None) -> YoloV4Tiny:
	"""Builds the network of a .weights file, on the CPU and in eval mode.

	`cfg` and `names` default to the files of that name beside it, and else to Darknet's yolov4-tiny.cfg and to COCO.
	"""
	cfg = cfg or _beside(path, ".cfg")
	names = names or _beside(path, ".names")
	config = read_config(cfg) if cfg else Config()
	data = _after_header(path)
	_require_length(path, len(data), config.classes, cfg)
	network = YoloV4Tiny(_names(names, config.classes), config.size, config.heads, stretches=config.stretches)
	numbers = torch.from_numpy(np.frombuffer(data, "<f4").astype(np.float32))
	tensors = stored_tensors(network)
	for tensor, values in zip(tensors, numbers.split([tensor.numel() for tensor in tensors])):
		tensor.detach().copy_(values.view_as(tensor))
	variances = (buffer for name, buffer in network.named_buffers() if name.endswith("running_var"))
	if not numbers.isfinite().all() or any((variance < 0).any() for variance in variances):
		raise InputError(f"{path} holds NaN or a negative variance. It is damaged, or its training has diverged.")
	return network.eval()


def stored_tensors(network: YoloV4Tiny) -> list[Tensor]:
	"""Returns the network's tensors in the order in which Darknet stores them."""
	parts = network.stem, network.blocks, network.neck, network.coarse, network.lateral, network.fine
	tensors: list = []
	for layer in (layer for part in parts for layer in part.modules()):
		if isinstance(layer, nn.Conv2d):
			tensors += [layer.weight] if layer.bias is None else [layer.bias, layer.weight]
		elif isinstance(layer, nn.BatchNorm2d):  # whose numbers come before its convolution's
			tensors[-1:-1] = [layer.bias, layer.weight, layer.running_mean, layer.running_var]
	return tensors


def _beside(path: Path, suffix: str) -> Path | None:
	return path.with_suffix(suffix) if path.with_suffix(suffix).is_file() else None


def _after_header(path: Path) -> bytes:
	"""The header has three numbers of a version, and a count of images that has had 64 bits since version 0.2."""
	data = path.read_bytes()
	if len(data) < 20:
		raise InputError(f"{path} is cut short: it has {len(data)} bytes. Download or copy it again.")
	major, minor = struct.unpack_from("<II", data)
	if max(major, minor) > 1000:
		raise InputError(f"{path} is not a .weights file of Darknet's: it begins with {data[:24]!r}.")
	return data[20 if major * 10 + minor >= 2 else 16 :]


def _require_length(path: Path, length: int, classes: int, cfg: Path | None) -> None:
	surplus = length - _BYTES_FOR_NO_CLASS - classes * _BYTES_FOR_A_CLASS
	held, rest = divmod(length - _BYTES_FOR_NO_CLASS, _BYTES_FOR_A_CLASS)
	if surplus and held > 0 and not rest:
		raise InputError(
			f"{path} has the size for {held} classes, but {cfg or 'yolov4-tiny.cfg'} has {classes}. "
			"Pass the file that it was trained with as --cfg, which also has its anchors."
		)
	if surplus:
		raise InputError(
			f"{path} is {'too long' if surplus > 0 else 'cut short'}: it has {abs(surplus):,} bytes "
			f"{'more' if surplus > 0 else 'fewer'} than YOLOv4-tiny with {classes} classes. "
			"Download or copy it again, unless it is of another network or only a backbone."
		)


def _names(path: Path | None, classes: int) -> list[str]:
	if path is None:
		coco = [name for name in FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:] if name != "N/A"]
		return coco if classes == len(coco) else [str(number) for number in range(classes)]
	names = [" ".join(line.split()) for line in read_text(path).splitlines() if line.strip()]
	if len(names) != classes:
		raise InputError(f"{path} names {len(names)} classes, but the weights have {classes}.")
	return names
