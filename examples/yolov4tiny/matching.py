"""Finds the label file of each image. An image with none shows no object, so a near miss must not pass for that."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..common.errors import InputError
from ..common.files import normalize_name, read_text
from .labels import parse_labels

VALIDATION = ("val", "valid", "validation")
WHERE = "Those of images/val/a.jpg go in labels/val/a.txt, or beside it in a.txt."
_SPELLINGS = {**dict.fromkeys(VALIDATION, "val"), "training": "train", "testing": "test"}


def match_labels(root: Path, images: Sequence[Path], texts: Sequence[Path]) -> dict[Path, Path | None]:
	"""Returns each image's label file, or None. Letter case may differ, and so may spellings like val and valid."""
	exact = {path.with_suffix(""): path for path in texts}
	found = {image: next((exact[p] for p in _places(root, image) if p in exact), None) for image in images}
	used = set(found.values())
	spare = defaultdict(list)
	for path in (path for path in texts if path not in used):
		spare[_normalized(root, path.with_suffix(""))].append(path)
	owners: dict[Path, Path] = {}
	for image in [image for image, path in found.items() if path is None]:
		for path in next(filter(None, (spare.get(_normalized(root, place)) for place in _places(root, image))), []):
			if found[image]:
				raise InputError(f"the labels of {image} may be {found[image]} or {path}. Rename or remove one.")
			if owners.setdefault(path, image).with_suffix("") != image.with_suffix(""):
				raise InputError(f"{path} may have the labels of {owners[path]} or of {image}. Name it as its image.")
			found[image] = path
	if any(found.values()):
		_check_orphans(found, [path for path in texts if path not in used and path not in owners])
	return found


def _places(root: Path, image: Path) -> Iterator[Path]:
	"""Yields where an image's label file may be, less the suffix, likeliest first."""
	parts = image.relative_to(root).with_suffix("").parts
	for index in reversed(range(len(parts) - 1)):
		if parts[index].lower() in ("images", "jpegimages"):
			yield root.joinpath(*parts[:index], "labels", *parts[index + 1 :])
	yield root.joinpath(*parts)


def _normalized(root: Path, place: Path) -> tuple[str, ...]:
	*folders, name = map(normalize_name, place.relative_to(root).parts)
	return *(_SPELLINGS.get(folder, folder) for folder in folders), name


def _check_orphans(found: dict[Path, Path | None], unused: Sequence[Path]) -> None:
	"""Raises if a label file that no image has seems meant for an image that has none. Warns of the others."""
	orphans = list(filter(_holds_labels, unused))
	bare = {
		normalize_name(name): image for image, path in found.items() if not path for name in (image.stem, image.name)
	}
	for orphan in orphans:
		if image := bare.get(normalize_name(orphan.stem).strip()):
			raise InputError(f"{image} has no label file, and {orphan} has no image. {WHERE}")
	label_folders = {path.parent for path in found.values() if path}
	bare_folders = {image.parent for image in found} - {image.parent for image, path in found.items() if path}
	if bare_folders and (apart := [orphan.parent for orphan in orphans if orphan.parent not in label_folders]):
		raise InputError(f"no image in {min(bare_folders)} has a label file, and none in {apart[0]} an image. {WHERE}")
	if orphans:
		warnings.warn(f"{len(orphans)} label files have no image, such as {orphans[0]}", stacklevel=4)


def _holds_labels(path: Path) -> bool:
	"""Says whether a text file holds labels. One that cannot be read raises, as it may hold some."""
	text = read_text(path)
	try:
		return bool(parse_labels(text, path))
	except InputError:  # class names, a list of images, or other text
		return False
