"""Measures mean average precision on the held-out images, with pycocotools.

python -m examples.fasterrcnn.evaluate [--data FOLDER] [--engine PATH]
"""

from ..common.command import run
from ..common.frames import Runner
from ..common.metrics import MeanAveragePrecision, measure
from ..common.pictures import as_frame
from . import command
from .folder import Folder
from .runner import choose_runner


def evaluate(runner: Runner, folder: Folder) -> MeanAveragePrecision:
	"""Measures the runner's mAP on the held-out images."""
	found = [detections for _, detections in runner.find(as_frame(sample.open()) for sample in folder.held_out)]
	return measure([sample.objects for sample in folder.held_out], found, len(folder.names))


def main() -> None:
	"""Prints the mAP of the weights or the export that the command line names."""
	arguments = command.new_parser(__doc__, "data", "weights", "runner").parse_args()
	trained, folder = command.load(arguments)
	runner = choose_runner(trained, arguments.engine, arguments.onnx)
	print(f"{evaluate(runner, folder)}  on {len(folder.held_out)} held-out images")


if __name__ == "__main__":
	run(main)
