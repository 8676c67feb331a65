"""Exports a pretrained ResNet-18 in fp16, and compares its answers on photographs with PyTorch's.

python -m examples.resnet18 [--engine PATH] [PHOTO ...]
"""

import argparse
import sys
from pathlib import Path

import timm
import torch
from PIL import Image

from torch2trtkit import BuildOptions, Export, export_engine, load_engine, load_onnx

from .common.command import script_parser, user_path

SCIKIT_IMAGE_PHOTOS = (
	"astronaut.png camera.png chelsea.png coffee.png coins.png motorcycle_left.png motorcycle_right.png rocket.jpg"
)


def default_photos() -> list[Path]:
	"""Returns the paths of eight photographs that ship with scikit-image."""
	import skimage.data

	return [Path(skimage.data.__file__).with_name(name) for name in SCIKIT_IMAGE_PHOTOS.split()]


def parse_arguments() -> argparse.Namespace:
	"""Reads the photographs and the engine's path from the command line."""
	parser = script_parser(__doc__)
	parser.add_argument("photos", nargs="*", type=user_path, help="the default is eight that ship with scikit-image")
	parser.add_argument("--engine", type=user_path, default=Path("out/resnet18.engine"))
	arguments = parser.parse_args()
	arguments.photos = arguments.photos or default_photos()
	return arguments


def load(photos: list[Path]) -> tuple[torch.nn.Module, torch.Tensor]:
	"""Returns timm's pretrained ResNet-18, and the photographs as its input, [N, 3, 224, 224]."""
	model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
	transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
	return model, torch.stack([transform(Image.open(photo).convert("RGB")) for photo in photos])


def export(model: torch.nn.Module, images: torch.Tensor, path: Path, build: BuildOptions | None = None) -> Export:
	"""Exports the model in fp16 for batches of 1 to 32, and verifies it on `images`."""
	axes = {"x": {0: (1, 8, 32)}}
	return export_engine(
		model, images[:1], path, samples=images.split(32), dynamic_axes=axes, precision="fp16", build=build
	)


def main() -> int:
	"""Exports the model and classifies each photograph both ways. Returns 1 if a top-1 class differs, else 0."""
	arguments = parse_arguments()
	model, images = load(arguments.photos)
	result = export(model, images, arguments.engine)
	print(result, end="\n\n")

	runs = result.status == "verified"
	runner = "engine" if runs else "ONNX Runtime"
	exported = load_engine(arguments.engine) if runs else load_onnx(arguments.engine)
	labels = timm.data.ImageNetInfo()
	agreed = 0
	for photo, image in zip(arguments.photos, images.split(1)):
		with torch.no_grad():
			expected = int(model(image).argmax())
			found = int(exported(image).argmax())
		agreed += expected == found
		print(f"{photo.name:22} PyTorch {expected:3}  {runner} {found:3}  {labels.index_to_description(found)}")
	print(f"Same top-1 class on {agreed} of {len(images)} photographs.")
	return agreed != len(images)


if __name__ == "__main__":
	sys.exit(main())
