"""Draws coloured shapes among clutter, for the generated data sets."""

import colorsys
import contextlib
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image, ImageDraw

NAMES = ("ellipse", "rectangle", "triangle", "cross")
Box = tuple[int, int, int, int]


def find_or_generate(generate: Callable[[Path, int], None], given: Path | None, out: Path, size: int) -> Path:
	"""Returns the user's folder, or else the generated one in `out`, which is drawn the first time."""
	root = given or out / f"shapes-{size}"
	if not given and not root.exists():
		generate(root, size)
	return root


@contextlib.contextmanager
def new_folder(root: Path) -> Iterator[Path]:
	"""Yields a folder to fill, which appears as `root` only once it is complete."""
	root.parent.mkdir(parents=True, exist_ok=True)
	with tempfile.TemporaryDirectory(dir=root.parent) as parent:
		scratch = Path(parent, "data")
		scratch.mkdir()
		yield scratch
		scratch.rename(root)


def scene(rng: random.Random, size: int) -> tuple[Image.Image, list[tuple[int, Box]]]:
	"""Draws an image whose longer side is `size`, and returns it with the class and corners of each shape."""
	width, height = rng.sample([size, rng.randint(size * 3 // 4, size)], 2)
	blotches = Image.frombytes("RGB", (6, 6), bytes(rng.randrange(130) for _ in range(6 * 6 * 3)))
	image = blotches.resize((width, height), Image.Resampling.BILINEAR)
	draw = ImageDraw.Draw(image)
	for _ in range(rng.randint(2, 8)):
		ends = [(rng.randrange(width), rng.randrange(height)) for _ in range(2)]
		draw.line(ends, _colour(rng), max(1, size // 200))

	shapes: list[tuple[int, Box]] = []
	for _ in range(rng.randint(0, 7)):
		side = size * rng.uniform(0.1, 0.35)
		stretch = rng.uniform(0.75, 1.33)
		w = round(side * stretch)
		h = round(side / stretch)
		x = rng.randint(0, width - w)
		y = rng.randint(0, height - h)
		box = (x, y, x + w, y + h)
		category = rng.randrange(len(NAMES))
		if all(_covered(box, other) < 0.2 for _, other in shapes):
			shapes.append((category, box))
			_draw(draw, NAMES[category], box, rng)
	return image, shapes


def _colour(rng: random.Random) -> tuple[int, ...]:
	return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.1, 0.9), rng.uniform(0.7, 1)))


def _covered(a: Box, b: Box) -> float:
	"""Returns the fraction of the smaller box that lies in the other."""
	shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
	return shared / min((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b))


def _draw(draw: ImageDraw.ImageDraw, name: str, box: Box, rng: random.Random) -> None:
	# Pillow's boxes include their last pixel
	x1 = box[0]
	y1 = box[1]
	x2 = box[2] - 1
	y2 = box[3] - 1
	colour = _colour(rng)
	if name == "ellipse":
		draw.ellipse((x1, y1, x2, y2), colour)
	elif name == "rectangle":
		draw.rectangle((x1, y1, x2, y2), colour)
	elif name == "triangle":
		draw.polygon([(x1, y2), (x2, y2), (rng.randint(x1, x2), y1)], colour)
	else:
		across = (x2 - x1) * 0.36
		down = (y2 - y1) * 0.36
		draw.rectangle((x1 + across, y1, x2 - across, y2), colour)
		draw.rectangle((x1, y1 + down, x2, y2 - down), colour)
