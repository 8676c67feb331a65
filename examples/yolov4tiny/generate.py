"""Draws a data set of coloured shapes among clutter, as a folder in YOLO's format."""

import random
from functools import partial
from pathlib import Path

from ..common.shapes import NAMES, Box, find_or_generate, new_folder, scene


def generate(root: Path, size: int, train: int = 3000, held_out: int = 400) -> None:
	"""Writes a data set of shapes to `root`. Each image is drawn from a seed of its own."""
	with new_folder(root) as scratch:
		for split, count in (("train", train), ("val", held_out)):
			images, labels = (scratch / kind / split for kind in ("images", "labels"))
			images.mkdir(parents=True)
			labels.mkdir(parents=True)
			for number in range(count):
				image, shapes = scene(random.Random(f"{split} {number}"), size)
				image.save(images / f"{number:05}.jpg", quality=90)
				if shapes:
					(labels / f"{number:05}.txt").write_text("".join(_line(*shape, *image.size) for shape in shapes))
		(scratch / "classes.txt").write_text("".join(f"{name}\n" for name in NAMES))


def _line(category: int, box: Box, width: int, height: int) -> str:
	x1, y1, x2, y2 = box
	fractions = ((x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height)
	return f"{category} {' '.join(f'{fraction:.6f}' for fraction in fractions)}\n"


find_data = partial(find_or_generate, generate)
