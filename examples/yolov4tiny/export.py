"""Exports the detector, with resizing, decoding and NMS inside, to an engine from frames to boxes.

python -m examples.yolov4tiny.export [--weights PATH] [--data FOLDER | --images PATH...] [--engine PATH]
"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image

from torch2trtkit import ExportError, export_onnx
from torch2trtkit.modules import NMS

from ..common.command import run, user_path
from ..common.errors import InputError
from ..common.files import visible_files
from ..common.frames import export_frames
from ..common.pictures import IMAGES, open_image
from . import command
from .folder import Folder
from .model import Detector
from .weights import is_darknets, load_weights

FORMS = ("auto", "plugin", "plain")
_SAMPLES = 8


def held_out_pictures(folder: Folder) -> list[Image.Image]:
	"""Returns a few held-out images, labelled ones first."""
	chosen = sorted(folder.held_out, key=lambda sample: not sample.labels)[:_SAMPLES]
	return [open_image(sample.image) for sample in chosen]


def _pictures_at(paths: Sequence[Path]) -> list[Image.Image]:
	files: list[Path] = []
	for path in paths:
		files += [file for file in visible_files(path) if file.suffix.lower() in IMAGES] if path.is_dir() else [path]
	if not files:
		raise InputError(f"there are no images in {paths[0]}.")
	return [open_image(file) for file in files[:_SAMPLES]]


def _photographs() -> list[Image.Image]:
	"""A person, a cat and a cup, which come with scikit-image, and which COCO's weights know."""
	from skimage import data

	return [Image.fromarray(read()) for read in (data.astronaut, data.chelsea, data.coffee)]


def require_plugin() -> None:
	"""Raises unless the installed TensorRT takes NMS as a plugin. Exporting NMS alone tells that in seconds."""
	candidates = torch.tensor([[[0.0, 0, 1, 1]]]), torch.ones(1, 1, 1)
	with TemporaryDirectory() as folder:
		try:
			export_onnx(NMS(form="plugin").eval(), candidates, Path(folder) / "nms.onnx")
		except ExportError as error:
			raise InputError(f"{error.what} Leave `plugin` out of --nms.") from error


def main() -> None:
	"""Exports the weights that the command line names, and prints the report."""
	parser = command.new_parser(__doc__, "data", "weights", "export")
	parser.add_argument(
		"--engine", type=user_path, help="default: NMS.engine beside the weights; .onnx stops at that file"
	)
	parser.add_argument("--images", type=user_path, nargs="+", help="files or folders to verify on, with no labels")
	parser.add_argument("--nms", choices=FORMS, default="auto", help="default: %(default)s")
	arguments = parser.parse_args()
	if arguments.images or (is_darknets(arguments.weights) and not arguments.data):
		network = load_weights(arguments.weights, arguments.cfg, arguments.names)
		pictures = _pictures_at(arguments.images) if arguments.images else _photographs()
	else:
		network, folder = command.load(arguments)
		pictures = held_out_pictures(folder)
	path = arguments.engine or arguments.weights.parent / f"{arguments.nms}.engine"
	detector = Detector(network, form=arguments.nms)
	print(export_frames(detector, pictures, path, arguments.precision, arguments.target, arguments.batch))


if __name__ == "__main__":
	run(main)
