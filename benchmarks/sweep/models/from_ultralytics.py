"""ultralytics' smallest models, at their full depth. The package is under the AGPL, and only the sweep imports it."""

from dataclasses import replace

import torch
from ultralytics import YOLO

from .entry import Entry, image


def _yolo(name: str) -> Entry:
	return Entry(lambda: YOLO(f"{name}.yaml").model, {"x": replace(image(multiple_of=32), values=torch.rand)})


MODELS = {name: _yolo(name) for name in ("yolo11n", "yolov5n", "yolov8n", "yolov8n-seg", "yolo11n-pose", "yolo26n")}
MODELS["yolo11n"] = replace(MODELS["yolo11n"], has_run=True)
