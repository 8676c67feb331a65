"""Trains YOLOv4-tiny, exports it in fp16, compares the export's mAP with PyTorch's, and draws some detections.

python -m examples.yolov4tiny [--quick] [--data FOLDER] [--nms plugin plain]
"""

import sys
from pathlib import Path

from ..common.command import run, user_path
from ..common.detect import detect
from ..common.frames import export_frames
from ..common.metrics import MAP_TOLERANCE
from . import command
from .detect import SCORE
from .evaluate import evaluate
from .export import FORMS, held_out_pictures, require_plugin
from .folder import read_folder
from .generate import find_data
from .model import SIZE, Detector
from .runner import choose_runner
from .train import BATCH, STEPS, train


def main() -> None:
	"""Trains, exports and evaluates the detector, and exits with an error if an export's mAP is not PyTorch's."""
	parser = command.new_parser(__doc__, "data")
	parser.add_argument("--quick", action="store_true", help="small images and few steps, for a CPU")
	parser.add_argument("--nms", choices=FORMS, nargs="+", default=["auto"], help="an engine is made for each")
	parser.add_argument("--out", type=user_path, help=f"default: {command.OUT}, or {command.OUT}-quick")
	arguments = parser.parse_args()
	size = 128 if arguments.quick else SIZE
	steps = 250 if arguments.quick else STEPS
	batch = 16 if arguments.quick else BATCH
	out = arguments.out or Path(f"{command.OUT}{'-quick' * arguments.quick}")
	if "plugin" in arguments.nms:
		require_plugin()

	folder = read_folder(find_data(arguments.data, out, size))
	network = train(folder, out / "weights.pth", size, steps, batch)
	expected = evaluate(choose_runner(network), folder)
	print(f"PyTorch: {expected}  on {len(folder.held_out)} held-out images")
	for form in arguments.nms:
		path = out / f"{form}.engine"
		result = export_frames(Detector(network, form=form), held_out_pictures(folder), path)
		runs = result.status == "verified"
		runner = choose_runner(network, engine=path) if runs else choose_runner(network, onnx=path)
		measured = evaluate(runner, folder)
		print(f"\n{result}\n\n{'engine' if runs else 'ONNX Runtime'}: {measured}")
		if abs(measured.at_iou_50 - expected.at_iou_50) > MAP_TOLERANCE:
			sys.exit(f"error: that is more than {MAP_TOLERANCE} from PyTorch's mAP@0.5.")
	busiest = max(folder.held_out, key=lambda sample: len(sample.labels))
	detect(runner, busiest.image, out / "detections.png", SCORE)


if __name__ == "__main__":
	run(main)
