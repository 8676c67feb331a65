"""Times YOLOv4-tiny from 1080p frames in host memory to boxes in host memory, one frame a call.

The usual pipeline is OpenCV's letterbox, a plain fp16 engine and torchvision's NMS. Ours is the example's detector.
Both are built beside the weights, for that one shape, unless ENGINE names the example's exports, which take any size.

python -m benchmarks.yolov4tiny [ENGINE ...] [--weights PATH] [--data FOLDER]
"""

import statistics
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from examples.common.command import run, user_path
from examples.common.errors import InputError
from examples.common.frames import DEVICE, load_export
from examples.common.pictures import as_frame
from examples.yolov4tiny import command
from examples.yolov4tiny.export import held_out_pictures
from examples.yolov4tiny.model import Detector
from torch2trtkit import export_engine

from .peers import plain
from .peers.accuracy import detection_error
from .peers.workload import NotAvailable, Outputs, Run, Workload
from .peers.yolov4tiny import Decoded, read, with_torchvision

TARGET = 3
ROUNDS = 10
REPEATS = 16
Pipeline = Callable[[Sequence[Tensor]], Iterable[Outputs]]
"""Yields the boxes, scores and classes of each frame."""


def usual(detector: Detector, engine: Run, frames: Sequence[Tensor]) -> Iterable[Outputs]:
	"""Runs the usual pipeline. Only the small uint8 square is uploaded, and the result comes back in one copy."""
	size = detector.network.size
	for frame in frames:
		sides = np.array([frame.shape[2], frame.shape[1]] * 2)
		resized = np.full(4, size) if detector.network.stretches else np.rint(sides * size / sides.max()).astype(int)
		width, height = resized[:2].tolist()
		left = (size - width) // 2
		top = (size - height) // 2
		small = cv2.resize(frame.numpy()[0], (width, height))
		borders = top, size - height - top, left, size - width - left
		square = cv2.copyMakeBorder(small, *borders, cv2.BORDER_CONSTANT, value=(114, 114, 114))
		image = torch.from_numpy(cv2.cvtColor(square, cv2.COLOR_BGR2RGB)).to(DEVICE).permute(2, 0, 1)[None] / 255
		rows = torch.column_stack(tuple(with_torchvision(engine, detector.nms, image))).cpu().numpy()
		boxes = ((rows[:, :4] - (left, top) * 2) * (sides / resized)).clip(0, sides)
		yield [torch.from_numpy(part) for part in (boxes, rows[:, 4], rows[:, 5])]


def usual_pipelines(detector: Detector, work: Path) -> dict[str, Pipeline]:
	"""Returns the usual pipeline with plain launches, and with a CUDA graph."""
	core = Decoded(detector.network).eval()
	args = (torch.zeros(1, 3, *detector.preprocess.size, device=DEVICE),)
	workload = Workload(core, args, core, args, lambda engine, _: partial(usual, detector, engine))
	try:
		launches, graph = (plain.launches(workload, work, graph=graph).call for graph in (False, True))
	except NotAvailable as error:
		raise InputError(f"{error}.") from error
	return {"usual": launches, "usual, CUDA graph": graph}


def our_pipelines(path: Path) -> dict[str, Pipeline]:
	"""Returns single calls of an engine, and its `map`."""
	engine: Any = load_export(path)[0]
	return {
		f"{path.name}, calls": lambda frames: (read(engine(frame)) for frame in frames),
		f"{path.name}, map": lambda frames: map(read, engine.map(frames)),
	}


def require_same_boxes(pipelines: dict[str, Pipeline], frames: Sequence[Tensor]) -> None:
	"""Raises unless every pipeline finds the usual one's boxes. Rounding may move a few across a threshold."""
	expected = list(pipelines["usual"](frames))
	total = sum(len(boxes) for boxes, _, _ in expected)
	for name, pipeline in pipelines.items():
		errors, unmatched = zip(*map(detection_error, expected, pipeline(frames)))
		error = statistics.median([error for error in errors if error is not None] or [0])
		print(f"{name:24} {sum(unmatched)} unmatched against {total} boxes, median error {error:.1e}")
		if sum(unmatched) >= 0.1 * total or error > 0.02:
			raise InputError(f"{name} does not find the usual pipeline's boxes, or the weights find none.")


def compare(pipelines: dict[str, Pipeline], frames: Sequence[Tensor]) -> None:
	"""Prints each pipeline's median time a frame, and its speed-up over the usual ones."""
	times: dict[str, list[float]] = {name: [] for name in pipelines}
	for _ in range(1 + ROUNDS):  # interleaved, so that a drift in clocks touches all alike
		for name, pipeline in pipelines.items():
			start = time.perf_counter()
			count = sum(1 for _ in pipeline([*frames] * REPEATS))
			times[name].append((time.perf_counter() - start) * 1000 / count)
	medians = {name: statistics.median(values[1:]) for name, values in times.items()}
	print(f"{torch.get_num_threads()} threads in torch, {cv2.getNumThreads()} in OpenCV; the target is {TARGET}x usual")
	for name, median in medians.items():
		ratios = "  ".join(f"{medians[other] / median:.2f}x {other}" for other in list(medians)[:2])
		print(f"{name:24} {median:.3f} ms a frame  {ratios}", flush=True)


def main() -> None:
	"""Prints whether the pipelines agree, and their times, on held-out images that are cropped to 1080p."""
	parser = command.new_parser(__doc__, "data", "weights")
	parser.add_argument("engines", nargs="*", type=user_path, help="exports of these weights")
	arguments = parser.parse_args()
	if not torch.cuda.is_available():
		raise InputError("this benchmark needs an NVIDIA GPU.")
	network, folder = command.load(arguments)
	frames = [as_frame(ImageOps.fit(picture, (1920, 1080))) for picture in held_out_pictures(folder)]
	detector = Detector(network).to(DEVICE)
	work = arguments.weights.parent / f"benchmark-{zlib.crc32(arguments.weights.read_bytes()):08x}"
	work.mkdir(exist_ok=True)
	with torch.cuda.stream(torch.cuda.Stream()):  # on the default one, TensorRT would synchronize the plain engine
		pipelines = usual_pipelines(detector, work)
		if not arguments.engines and not (work / "ours.engine").exists():
			print(export_engine(detector, frames[0], work / "ours.engine", samples=frames[1:], precision="fp16"))
		for path in arguments.engines or [work / "ours.engine"]:
			pipelines |= our_pipelines(path)
		with torch.inference_mode():
			require_same_boxes(pipelines, frames)
			print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, OpenCV {cv2.__version__}")
			compare(pipelines, frames)


if __name__ == "__main__":
	run(main)
