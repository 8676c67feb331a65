"""Fine-tunes Faster R-CNN, exports it in fp16, compares the export's mAP with PyTorch's, and draws some detections.

python -m examples.fasterrcnn [--quick] [--data FOLDER] [--start coco|detr|imagenet|FILE]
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
from .export import held_out_pictures
from .folder import read_folder
from .generate import find_data
from .model import SMALL
from .runner import Detector, choose_runner
from .train import add_start, train


def main() -> None:
	"""Fine-tunes, exports and evaluates the model, and exits with an error if the export's mAP is not PyTorch's."""
	parser = command.new_parser(__doc__, "data")
	parser.add_argument("--quick", action="store_true", help="a small model on small images, for a CPU")
	parser.add_argument("--out", type=user_path, help=f"default: {command.OUT}, or {command.OUT}-quick")
	add_start(parser)
	arguments = parser.parse_args()
	out = arguments.out or Path(f"{command.OUT}{'-quick' * arguments.quick}")

	folder = read_folder(find_data(arguments.data, out, 128 if arguments.quick else 800))
	weights = out / "weights.pth"
	path = out / "model.engine"
	if arguments.quick:
		trained = train(folder, weights, arguments.start, SMALL, steps=120, batch=2, rate=1e-3)
	else:
		trained = train(folder, weights, arguments.start)
	expected = evaluate(choose_runner(trained), folder)
	print(f"PyTorch: {expected}  on {len(folder.held_out)} held-out images")
	result = export_frames(Detector(trained), held_out_pictures(folder), path)
	runs = result.status == "verified"
	runner = choose_runner(trained, engine=path) if runs else choose_runner(trained, onnx=path)
	measured = evaluate(runner, folder)
	print(f"\n{result}\n\n{'engine' if runs else 'ONNX Runtime'}: {measured}")
	if any(abs(ours - theirs) > MAP_TOLERANCE for ours, theirs in zip(measured, expected)):
		sys.exit(f"error: that is more than {MAP_TOLERANCE} from PyTorch's mAP.")
	busiest = max(folder.held_out, key=lambda sample: len(sample.objects))
	detect(runner, busiest.image, out / "detections.png", SCORE)


if __name__ == "__main__":
	run(main)
