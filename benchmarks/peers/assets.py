"""Weights and photographs. Each is read from the assets folder, and put there first if it is missing."""

import shutil
import subprocess
import sys
from pathlib import Path

from safetensors.torch import save_file

RESNETS = {"resnet50": "resnet50.a1_in1k", "resnet50-tv": "resnet50.tv_in1k"}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def resnet50(assets: Path, name: str = "resnet50") -> Path:
	"""Returns the path of the weights that `name` stands for in `RESNETS`, and downloads them if need be."""
	if not (path := assets / f"{name}.safetensors").exists():
		import timm

		assets.mkdir(parents=True, exist_ok=True)
		save_file(timm.create_model(RESNETS[name], pretrained=True).state_dict(), path)
	return path


def minilm(assets: Path) -> Path:
	"""Returns the folder with MiniLM's weights and tokenizer, and downloads them if need be."""
	folder = assets / "minilm"
	if not (folder / "model.safetensors").exists():
		from transformers import AutoModel, AutoTokenizer

		AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)
		AutoModel.from_pretrained(MINILM).save_pretrained(folder)
	return folder


def photos(assets: Path) -> list[Path]:
	"""Returns the paths of the photographs, which are scikit-image's unless the folder is there already."""
	if not (folder := assets / "photos").exists():
		from examples.resnet18 import default_photos

		defaults = default_photos()
		folder.mkdir(parents=True)
		for photo in defaults:
			shutil.copy(photo, folder)
	found = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
	if len(found) < 2:
		raise ValueError(f"{folder} needs two or more JPEG or PNG files: some to calibrate on, and some to hold out.")
	return found


def trained(assets: Path, example: str, *options: str) -> Path:
	"""Returns the path of an example's weights, and runs its `train` script with `options` if there are none."""
	if not (path := assets / example / "weights.pth").exists():
		subprocess.run([sys.executable, "-m", f"examples.{example}.train", "--weights", path, *options], check=True)
	return path
