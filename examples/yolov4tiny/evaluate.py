"""Measures mean average precision on the held-out images, with pycocotools.

python -m examples.yolov4tiny.evaluate [--data FOLDER] [--engine PATH]
"""

from ..common.command import run
from ..common.metrics import Annotation, MeanAveragePrecision, measure
from ..common.pictures import open_image
from . import command
from .detect import find
from .export import BATCH
from .folder import Folder
from .runner import Runner, choose_runner


def evaluate(runner: Runner, folder: Folder, size: int, stretches: bool = False) -> MeanAveragePrecision:
    """Measures the runner's mAP on the held-out images, letterboxed or stretched to `size`."""
    truth = []
    found = []
    for start in range(0, len(folder.held_out), BATCH[2]):
        samples = folder.held_out[start : start + BATCH[2]]
        images = [open_image(sample.image) for sample in samples]
        found += find(runner, images, size, stretches)
        for sample, image in zip(samples, images):
            boxes = ([fraction * side for fraction, side in zip(label[1:], image.size * 2)] for label in sample.labels)
            truth.append([Annotation(label.category, box) for label, box in zip(sample.labels, boxes)])
    return measure(truth, found, len(folder.names))


def main() -> None:
    """Prints the mAP of the weights or the export that the command line names."""
    arguments = command.new_parser(__doc__, "data", "weights", "runner").parse_args()
    network, folder = command.load(arguments)
    runner = choose_runner(network, arguments.engine, arguments.onnx)
    print(f"{evaluate(runner, folder, network.size, network.stretches)}  on {len(folder.held_out)} held-out images")


if __name__ == "__main__":
    run(main)
