"""Finds the annotation files and images in a folder, and which images are held out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import Image

from ..common.errors import InputError
from ..common.files import hold_out_tenth, normalize_name, visible_files
from ..common.metrics import Annotation
from ..common.pictures import open_image
from .annotations import read_annotations

_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


class Sample(NamedTuple):
	"""An image file, the width and height that its annotations give if any, and its objects."""

	image: Path
	size: tuple[int, int] | None
	objects: list[Annotation]

	def open(self) -> Image.Image:
		"""Opens the image upright. Raises if its boxes were drawn on another size."""
		image = open_image(self.image)
		if self.size not in (None, image.size):
			raise InputError(f"{self.image} is {image.size} when upright, but its boxes were drawn on {self.size}.")
		return image


class Folder(NamedTuple):
	"""A data set: its class names, the samples to train on, and those held out for evaluation."""

	names: list[str]
	train: list[Sample]
	held_out: list[Sample]


def read_folder(root: Path, names: Sequence[str] | None = None) -> Folder:
	"""Reads a data set in COCO's format.

	`names` are the classes of the weights that it is read for, if there are any yet.
	"""
	files = visible_files(root)
	lists = [path for path in files if path.suffix.lower() == ".json" and "keypoints" not in normalize_name(path.name)]
	read = {path: found for path in lists if (found := read_annotations(path))}
	if not read:
		raise InputError(f"{root} has no JSON file with COCO's images, annotations and categories.")
	listed = list(dict.fromkeys(name for annotations in read.values() for name in annotations.names))
	if names and (unknown := [name for name in listed if name not in names]):
		raise InputError(f"{root} has the classes {unknown}, but those of the weights are {list(names)}.")
	names = list(names or listed)

	by_name = defaultdict(list)
	for path in files:
		by_name[normalize_name(path.name)].append(path)
	splits: dict[str, dict[Path, Sample]] = {split: {} for split in _SPLITS.values()}
	for path, annotations in read.items():
		for file_name, size, boxes in annotations.entries:
			image = _find_image(root, path, file_name, by_name[normalize_name(PurePosixPath(file_name).name)])
			if image in splits[_split(root, path)]:
				raise InputError(f"{path} lists {image} again. Keep one set of annotations for each image.")
			objects = [Annotation(names.index(name), corners, is_crowd) for name, corners, is_crowd in boxes]
			splits[_split(root, path)][image] = Sample(image, size, objects)

	train = splits["train"]
	held_out = list((splits["val"] or splits["test"]).values()) or [train[image] for image in hold_out_tenth(train)]
	unseen = {sample.image for sample in held_out} | splits["test"].keys()
	return Folder(names, [sample for image, sample in train.items() if image not in unseen], held_out)


def _split(root: Path, path: Path) -> str:
	"""Returns the last split that a path names, as instances_val2017.json names "val", or else "train"."""
	words = re.findall("[a-z]+", str(path.relative_to(root)).lower())
	return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), "train")


def _find_image(root: Path, listing: Path, file_name: str, options: list[Path]) -> Path:
	"""Chooses among `options`, the files of a listed image's name.

	The best is the one whose path ends most like it, then one beside the listing, then one in the listing's split.
	Letter case only breaks a tie, as another split may have an image of the very name.
	"""
	wanted = PurePosixPath(file_name).parts

	def fit(path: Path) -> tuple[int, bool, bool, bool]:
		ends = range(1, len(wanted) + 1)
		shared = max(count for count in ends if _normalized(path.parts[-count:]) == _normalized(wanted[-count:]))
		beside = _normalized(path.parts) == _normalized((listing.parent / file_name).parts)
		in_split = _split(root, path.parent) == _split(root, listing)
		return shared, beside, in_split, path.parts[-shared:] == wanted[-shared:]

	ranked = sorted(options, key=fit, reverse=True)
	if not ranked:
		raise InputError(f"{listing} lists {file_name}, which is not in {root}.")
	if len(ranked) > 1 and fit(ranked[0]) == fit(ranked[1]):
		raise InputError(f"{listing} lists {file_name}, which may be {ranked[0]} or {ranked[1]}.")
	return ranked[0]


def _normalized(parts: Sequence[str]) -> list[str]:
	return [_SPLITS.get(part, part) for part in map(normalize_name, parts)]
