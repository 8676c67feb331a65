"""Drop-in modules that export cleanly. They need torch and torchvision alone, and install as torch2trtkit.modules."""

from .detection.padded import PaddedDetector
from .nms import NMS, Detections, IndexedDetections
from .preprocess import Preprocess
from .sizes import divide_size, pad_to_multiple, round_to_multiple, scale_size
from .swap import register_replacement, swap_modules
from .upsample import Upsample

__all__ = [
	"NMS",
	"Detections",
	"IndexedDetections",
	"PaddedDetector",
	"Preprocess",
	"Upsample",
	"divide_size",
	"pad_to_multiple",
	"register_replacement",
	"round_to_multiple",
	"scale_size",
	"swap_modules",
]
