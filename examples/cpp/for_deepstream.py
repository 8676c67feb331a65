"""Exports YOLOv4-tiny as deepstream.engine, for float32 frames of one size, as nvinfer gives."""

from torch import Tensor

from torch2trtkit import export_engine
from torch2trtkit.modules import Detections

from ..common.command import run, user_path
from ..common.pictures import as_frame, open_image
from ..yolov4tiny.command import new_parser
from ..yolov4tiny.model import Detector
from ..yolov4tiny.weights import load_weights

WIDTH = 960
HEIGHT = 540


class FloatDetector(Detector):
	"""The detector for frames whose bytes are held as floats."""

	def forward(self, frames: Tensor) -> Detections:
		return super().forward(frames.int())


def main() -> None:
	"""Exports the weights, and prints the report."""
	parser = new_parser(__doc__, "weights")
	parser.add_argument("pictures", type=user_path, nargs="+", help="to verify on")
	arguments = parser.parse_args()
	network = load_weights(arguments.weights, arguments.cfg, arguments.names)
	first, *others = (as_frame(open_image(path).resize((WIDTH, HEIGHT))).float() for path in arguments.pictures)
	detector = FloatDetector(network, form="plain")  # this form always has an exact engine
	print(export_engine(detector, first, "deepstream.engine", samples=others, precision="fp16"))


if __name__ == "__main__":
	run(main)
