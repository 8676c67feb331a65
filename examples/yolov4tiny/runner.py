"""What runs the detector: PyTorch, an engine, or ONNX Runtime."""

from pathlib import Path

from ..common.frames import Runner
from .model import Detector, YoloV4Tiny


def choose_runner(network: YoloV4Tiny, engine: Path | None = None, onnx: Path | None = None) -> Runner:
	"""Returns the detector on an engine, on ONNX Runtime, or else in PyTorch."""
	return Runner(Detector(network), network.names, engine, onnx)
