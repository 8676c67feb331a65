"""Detects objects in a picture, a folder of pictures or a video, and draws their boxes on a copy.

python -m examples.yolov4tiny.detect SOURCE [--weights PATH] [--engine PATH] [--output PATH]
"""

from ..common.command import run
from ..common.detect import detect, parse_arguments
from . import command
from .runner import choose_runner
from .weights import load_weights

SCORE = 0.25


def main() -> None:
	"""Runs the detector on the source that the command line names."""
	arguments = parse_arguments(command.new_parser(__doc__, "weights", "runner"), command.OUT, SCORE)
	network = load_weights(arguments.weights, arguments.cfg, arguments.names)
	runner = choose_runner(network, arguments.engine, arguments.onnx)
	detect(runner, arguments.source, arguments.output, arguments.score)


if __name__ == "__main__":
	run(main)
