"""The C++ example names the tensors that are exported."""

import inspect
import re
from pathlib import Path

import torch

from examples.cpp import for_deepstream as example
from examples.yolov4tiny.model import YoloV4Tiny
from torch2trtkit.spec.shapes import OVERFLOW


def test_names_and_types():
	text = "".join(path.read_text() for path in Path(example.__file__).parent.glob("*.*"))
	detector = example.FloatDetector(YoloV4Tiny(["a"], 32))
	found = detector(torch.zeros(1, 8, 8, 3))._asdict()
	kinds = {torch.float32: "floats", torch.int32: "integers"}
	assert set(re.findall(r'at\((\w+), "(\w+)"', text)) == {(kinds[found[name].dtype], name) for name in found}
	assert re.findall(r'input = "(\w+)"', text) == list(inspect.signature(example.Detector.forward).parameters)[1:]
	assert f'floats["{OVERFLOW.name}"]' in text
	assert f"blob-names={';'.join(found)}\n" in text
	assert f"infer-dims=3;{example.HEIGHT};{example.WIDTH}\n" in text
