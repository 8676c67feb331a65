"""Detects objects in a picture, a folder of pictures or a video, and draws their boxes on a copy.

python -m examples.fasterrcnn.detect SOURCE [--weights PATH] [--engine PATH] [--output PATH]
"""

from ..common.command import run
from ..common.detect import detect, parse_arguments
from . import command
from .model import load_weights
from .runner import choose_runner

SCORE = 0.5


def main() -> None:
	"""Runs the detector on the source that the command line names."""
	arguments = parse_arguments(command.new_parser(__doc__, "weights", "runner"), command.OUT, SCORE)
	runner = choose_runner(load_weights(arguments.weights), arguments.engine, arguments.onnx)
	detect(runner, arguments.source, arguments.output, arguments.score)


if __name__ == "__main__":
	run(main)
