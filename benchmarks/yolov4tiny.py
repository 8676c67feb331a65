"""Times YOLOv4-tiny at batch 1, NMS and Python included: its engines against eager PyTorch with batched_nms.

python -m benchmarks.yolov4tiny ENGINE [ENGINE ...]
"""

import copy
from functools import partial
from pathlib import Path

import torch
from torchvision.ops import batched_nms, box_convert

from benchmarks.timing import compare_times
from examples.common.command import run
from examples.common.pictures import open_image
from examples.yolov4tiny import command
from examples.yolov4tiny.images import as_input, letterbox
from examples.yolov4tiny.model import Detector
from torch2trtkit import load_engine


def eager(detector: Detector, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Detects objects in one image with torchvision's batched_nms, and returns boxes, scores and classes."""
    network = detector.network
    nms = detector.nms
    boxes, scores = (part[0] for part in network.decode(network(image)))
    index, classes = torch.where(scores > nms.score_threshold)
    boxes = box_convert(boxes[index].float(), "cxcywh", "xyxy")
    scores = scores[index, classes].float()
    kept = batched_nms(boxes, scores, classes, nms.iou_threshold)[: nms.max_detections]
    return boxes[kept], scores[kept], classes[kept]


def main() -> None:
    """Prints each engine's time against PyTorch's, on the held-out image with the most objects."""
    parser = command.new_parser(__doc__, "data", "weights")
    parser.add_argument("engines", nargs="+", type=Path)
    arguments = parser.parse_args()
    network, folder = command.load(arguments)
    busiest = max(folder.held_out, key=lambda sample: len(sample.labels))
    image = as_input([letterbox(open_image(busiest.image), network.size)]).cuda()

    detector = Detector(network).cuda()
    baselines = {
        "eager fp32": partial(eager, detector, image),
        "eager fp16": partial(eager, copy.deepcopy(detector).half(), image.half()),
    }
    engines = {}
    for path in arguments.engines:
        engines[path.name] = partial(load_engine(path), image)
        engines[f"{path.name}, on_limit=ignore"] = partial(load_engine(path, on_limit="ignore"), image)
        found = int(engines[path.name]().count)
        print(f"{path.name} finds {found} objects, and PyTorch {len(eager(detector, image)[0])}")
    compare_times(baselines, engines)


if __name__ == "__main__":
    run(main)
