"""Finds the images, labels and class names in a folder, and which images are held out."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..common.errors import InputError
from ..common.files import hold_out_tenth, read_text, visible_files
from ..common.pictures import IMAGES
from .labels import Label, read_labels
from .matching import VALIDATION, WHERE, match_labels

_HELD_OUT = ((*VALIDATION, "val2014", "val2017"), ("test",))


class Sample(NamedTuple):
	"""An image file and its labels."""

	image: Path
	labels: list[Label]


class Folder(NamedTuple):
	"""A data set: its class names, the samples to train on, and those held out for evaluation."""

	names: list[str]
	train: list[Sample]
	held_out: list[Sample]


def read_folder(root: Path, names: Sequence[str] | None = None) -> Folder:
	"""Reads a data set in YOLO's format.

	`names` are the classes of the weights that it is read for, if there are any yet.
	"""
	files = visible_files(root)
	images = [path for path in files if path.suffix.lower() in IMAGES]
	if not images:
		raise InputError(f"there are no images in {root}.")
	listed = [" ".join(name.split()) for name in _names(files)]
	if names and listed and list(names) != listed:
		raise InputError(f"the classes of {root} are {listed}, but those of the weights are {list(names)}.")
	names = list(names or listed)

	paths = match_labels(root, images, [path for path in files if path.suffix.lower() == ".txt"])
	samples = [Sample(image, read_labels(path, len(names) or None) if path else []) for image, path in paths.items()]
	if not any(sample.labels for sample in samples):
		raise InputError(f"no image in {root} has labels. {WHERE}")
	highest = max(label.category for sample in samples for label in sample.labels)
	return Folder(names or [str(number) for number in range(highest + 1)], *_split(root, samples))


def _names(files: list[Path]) -> list[str]:
	for path in sorted(files, key=lambda path: len(path.parts)):
		if path.name.lower() == "classes.txt" or path.suffix.lower() == ".names":
			return [line for line in read_text(path).splitlines() if line.strip()]
		if path.suffix.lower() in (".yaml", ".yml") and (names := _yaml_names(path)):
			return names
	return []


def _yaml_names(path: Path) -> list[str]:
	import yaml

	try:
		data = yaml.load(read_text(path), yaml.BaseLoader)  # which leaves a class called "no" a string
	except yaml.YAMLError as error:
		raise InputError(f"{path} is not valid YAML: {error}") from None
	names = data.get("names", []) if isinstance(data, dict) else []
	if isinstance(names, dict):
		names = [names.get(str(number)) for number in range(len(names))]
	if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
		raise InputError(f"`names` in {path} must be a list, or be numbered from 0 with no gap.")
	return names


def _split(root: Path, samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
	"""Returns the training and the held-out samples: the folder's own validation or test images, or else a tenth."""

	def under(names: Sequence[str]) -> list[Sample]:
		return [s for s in samples if any(part.lower() in names for part in s.image.relative_to(root).parts[:-1])]

	validation, test = map(under, _HELD_OUT)
	if (own := validation or test) and not any(sample.labels for sample in own):
		raise InputError(f"none of the held-out images in {own[0].image.parent} has labels. {WHERE}")
	by_image = {sample.image: sample for sample in samples}
	held_out = validation or test or [by_image[image] for image in hold_out_tenth(by_image)]
	unseen = {sample.image for sample in (*held_out, *test)}
	return [sample for sample in samples if sample.image not in unseen], held_out
