"""What runs the detector: PyTorch, an engine, or ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import torch2trtkit
from torch2trtkit.modules import Detections

from .model import Detector, YoloV4Tiny

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Runner = Callable[[Tensor], Detections]


def choose_runner(network: YoloV4Tiny, engine: Path | None = None, onnx: Path | None = None) -> Runner:
    """Returns the detector on an engine, on ONNX Runtime, or else in PyTorch. Each takes and returns CPU tensors."""
    if engine or onnx:
        return torch2trtkit.load_engine(engine) if engine else torch2trtkit.load_onnx(str(onnx))
    detector = Detector(network).to(DEVICE)
    return torch.no_grad()(lambda images: Detections(*(part.cpu() for part in detector(images.to(DEVICE)))))
