"""Measures mean average precision on the held-out images, with pycocotools.

python -m examples.yolov4tiny.evaluate [--data FOLDER] [--engine PATH]
"""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from . import command
from .detect import find
from .errors import InputError
from .export import BATCH
from .folder import Folder
from .images import open_image
from .runner import Runner, choose_runner


class Precision(NamedTuple):
    at_half: float
    overall: float

    def __str__(self) -> str:
        return f"mAP@0.5 {self.at_half:.4f}  mAP@0.5:0.95 {self.overall:.4f}"


def evaluate(runner: Runner, folder: Folder, size: int) -> Precision:
    truth, results = [], []
    for start in range(0, len(folder.held_out), BATCH[2]):
        samples = folder.held_out[start : start + BATCH[2]]
        images = [open_image(sample.image) for sample in samples]
        for number, (sample, image, found) in enumerate(zip(samples, images, find(runner, images, size)), start):
            for category, *shares in sample.labels:
                truth.append(_entry(number, category, [share * side for share, side in zip(shares, image.size * 2)]))
            results += [{**_entry(number, category, box), "score": score} for category, score, box in found]
    if not truth:
        raise InputError("no held-out image has a label, so there is nothing to measure.")
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_coco(folder, truth), _coco(folder, results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return Precision(float(evaluation.stats[1]), float(evaluation.stats[0]))


def _entry(image: int, category: int, corners: Sequence[float]) -> dict[str, Any]:
    x1, y1, x2, y2 = corners
    box = [x1, y1, x2 - x1, y2 - y1]
    return {"image_id": image, "category_id": int(category), "bbox": box, "area": box[2] * box[3], "iscrowd": 0}


def _coco(folder: Folder, entries: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(folder.held_out))],
        "categories": [{"id": number} for number in range(len(folder.names))],
        "annotations": [{**entry, "id": number} for number, entry in enumerate(entries, 1)],  # 0 means "no match"
    }
    coco.createIndex()
    return coco


def main() -> None:
    arguments = command.new_parser(__doc__, "data", "weights", "runner").parse_args()
    network, folder = command.load(arguments)
    runner = choose_runner(network, arguments.engine, arguments.onnx)
    print(f"{evaluate(runner, folder, network.size)}  on {len(folder.held_out)} held-out images")


if __name__ == "__main__":
    command.run(main)
