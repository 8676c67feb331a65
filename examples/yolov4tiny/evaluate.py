"""Measures mean average precision on the held-out images, with pycocotools.

python -m examples.yolov4tiny.evaluate [--data FOLDER] [--engine PATH]
"""

from ..common.command import run
from ..common.frames import Runner
from ..common.metrics import Annotation, MeanAveragePrecision, measure
from ..common.pictures import as_frame, open_image
from . import command
from .folder import Folder
from .runner import choose_runner


def evaluate(runner: Runner, folder: Folder) -> MeanAveragePrecision:
	"""Measures the runner's mAP on the held-out images."""
	truth = []
	found = []
	frames = (as_frame(open_image(sample.image)) for sample in folder.held_out)
	for sample, (frame, detections) in zip(folder.held_out, runner.find(frames)):
		sides = (frame.shape[2], frame.shape[1]) * 2
		boxes = ([fraction * side for fraction, side in zip(label[1:], sides)] for label in sample.labels)
		truth.append([Annotation(label.category, box) for label, box in zip(sample.labels, boxes)])
		found.append(detections)
	return measure(truth, found, len(folder.names))


def main() -> None:
	"""Prints the mAP of the weights or the export that the command line names."""
	arguments = command.new_parser(__doc__, "data", "weights", "runner").parse_args()
	network, folder = command.load(arguments)
	runner = choose_runner(network, arguments.engine, arguments.onnx)
	print(f"{evaluate(runner, folder)}  on {len(folder.held_out)} held-out images")


if __name__ == "__main__":
	run(main)
