"""Exports the model, as it is, to one engine for batches of 1 to 8 and images of many sizes.

python -m examples.fasterrcnn.export [--data FOLDER] [--engine PATH]
"""

import re
from functools import partial
from pathlib import Path

from torchvision.transforms.functional import to_tensor

from torch2trtkit import Export, VerificationError, export_engine, export_onnx

from ..common.command import run, user_path
from . import command
from .folder import Folder
from .model import Trained

BATCH = (1, 4, 8)
_SAMPLES = 4
_MOST_ROUNDS = 160
_LONG_CHAIN = re.compile(r"a chain of over (\d+) overlapping boxes; set model\.(\w+) higher")


def export(trained: Trained, folder: Folder, path: Path, precision: str = "fp16", target: str | None = None) -> Export:
    """Exports the model, and verifies it on the held-out images with the most objects.

    If NMS needs more rounds, they are raised on the model and it is exported again. A `path` that ends in .onnx gets
    no engine.
    """
    busiest = sorted(folder.held_out, key=lambda sample: -len(sample.objects))[:_SAMPLES]
    images = [to_tensor(sample.open()) for sample in busiest]
    # From half the model's short side to its long one, and wider if the data needs it. 800 x 1216 with the stock model.
    sides = [side for sample in folder.held_out for side in sample.size or sample.open().size]
    low = min(trained.size // 2, *sides)
    high = max(trained.model.transform.max_size, *sides)
    height = trained.size
    width = min(trained.size * 38 // 25, high)
    attempt = partial(
        export_onnx if path.suffix == ".onnx" else export_engine,
        trained.model,
        (images[:1],),
        path,
        samples=[([image],) for image in images[1:]],
        dynamic_axes={"images": {0: BATCH, 2: (low, height, high), 3: (low, width, high)}},
        precision=precision,
        target=target,
    )
    while True:  # how many rounds NMS needs depends on the weights, and so differs from one training to the next
        try:
            return attempt()
        except VerificationError as error:
            chain = _LONG_CHAIN.search(str(error))
            if chain is None or int(chain[1]) >= _MOST_ROUNDS:
                raise
            rounds = min(2 * int(chain[1]), _MOST_ROUNDS)
            print(f"NMS needs more than {chain[1]} rounds; exporting again with model.{chain[2]} = {rounds}")
            setattr(trained.model, chain[2], rounds)


def main() -> None:
    """Exports the weights that the command line names, and prints the report."""
    parser = command.new_parser(__doc__, "data", "weights")
    parser.add_argument(
        "--engine", type=user_path, help="default: model.engine beside the weights; .onnx stops at that file"
    )
    parser.add_argument("--precision", choices=("fp16", "fp32"), default="fp16", help="default: %(default)s")
    parser.add_argument("--target", help="such as 10.3 or jetpack-5.1; default: the installed TensorRT")
    arguments = parser.parse_args()
    trained, folder = command.load(arguments)
    path = arguments.engine or arguments.weights.parent / "model.engine"
    print(export(trained, folder, path, arguments.precision, arguments.target))


if __name__ == "__main__":
    run(main)
