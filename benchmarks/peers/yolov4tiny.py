"""YOLOv4-tiny. A peer converts the network and its decoding, and leaves NMS to torchvision."""

import argparse
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from benchmarks.timing import Call
from benchmarks.yolov4tiny import eager
from examples.common.pictures import open_image
from examples.yolov4tiny import command
from examples.yolov4tiny.images import as_input, letterbox
from examples.yolov4tiny.model import Detector, YoloV4Tiny

from . import assets
from .workload import DEVICE, Outputs, Run, Types, Workload


class Decoded(nn.Module):
    """The network and its decoding without NMS, which is the part that a peer converts."""

    def __init__(self, network: YoloV4Tiny) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Outputs:
        """Returns boxes, [B, N, 4], and scores, [B, N, classes]."""
        return self.network.decode(self.network(images))


class _Converted:
    """Takes the network's place in `eager`. What `run` returns is decoded already."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __call__(self, images: Tensor) -> Outputs:
        return self._run(images)

    def decode(self, outputs: Outputs) -> Outputs:
        return outputs


def load(folder: Path) -> Workload:
    """Returns the workload of the example's detector on its held-out image with the most objects."""
    network, data = command.load(argparse.Namespace(weights=assets.trained(folder, "yolov4tiny"), data=None))
    busiest = sorted(data.held_out, key=lambda sample: -len(sample.labels))[:4]
    image, *others = (as_input([letterbox(open_image(sample.image), network.size)]).to(DEVICE) for sample in busiest)
    detector = Detector(network).to(DEVICE)

    def make_call(run: Run, types: Types) -> Call:
        converted: Any = SimpleNamespace(network=_Converted(run), nms=detector.nms)
        return partial(eager, converted, image.to(types.input))

    def read(detections: Outputs) -> Outputs:
        count, *parts = detections
        return [part[0, : int(count)] for part in parts]

    return Workload(
        detector, (image,), Decoded(network).eval(), (image,), make_call, read, detects=True, samples=others
    )
