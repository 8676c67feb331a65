"""Exports the model, with resizing inside, to one engine from frames to boxes.

python -m examples.fasterrcnn.export [--data FOLDER] [--engine PATH]
"""

from PIL import Image

from ..common.command import run, user_path
from ..common.frames import export_frames
from . import command
from .folder import Folder
from .runner import Detector

_SAMPLES = 4


def held_out_pictures(folder: Folder) -> list[Image.Image]:
	"""Returns the few held-out images with the most objects."""
	return [sample.open() for sample in sorted(folder.held_out, key=lambda sample: -len(sample.objects))[:_SAMPLES]]


def main() -> None:
	"""Exports the weights that the command line names, and prints the report."""
	parser = command.new_parser(__doc__, "data", "weights", "export")
	parser.add_argument(
		"--engine", type=user_path, help="default: model.engine beside the weights; .onnx stops at that file"
	)
	arguments = parser.parse_args()
	trained, folder = command.load(arguments)
	path = arguments.engine or arguments.weights.parent / "model.engine"
	pictures = held_out_pictures(folder)
	print(export_frames(Detector(trained), pictures, path, arguments.precision, arguments.target, arguments.batch))


if __name__ == "__main__":
	run(main)
