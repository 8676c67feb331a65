"""Draws a data set of coloured shapes, as a folder in COCO's format."""

import json
import random
from functools import partial
from pathlib import Path
from typing import Any

from ..common.shapes import NAMES, find_or_generate, new_folder, scene


def generate(root: Path, size: int, train: int = 1000, held_out: int = 200) -> None:
	"""Writes a data set of shapes to `root`. The longer side of an image is from 0.7 to 1.1 times `size`."""
	with new_folder(root) as scratch:
		for split, count in (("train", train), ("val", held_out)):
			(scratch / split).mkdir()
			categories = [{"id": number, "name": name} for number, name in enumerate(NAMES, 1)]
			data: dict[str, list[Any]] = {"images": [], "annotations": [], "categories": categories}
			for number in range(count):
				rng = random.Random(f"{split} {number}")
				name = f"{number:05}.jpg"
				image, shapes = scene(rng, round(size * rng.uniform(0.7, 1.1)))
				image.save(scratch / split / name, quality=90)
				data["images"].append({"id": number, "file_name": name, "width": image.width, "height": image.height})
				for category, (x1, y1, x2, y2) in shapes:
					box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
					ids = {"id": len(data["annotations"]) + 1, "image_id": number, "category_id": category + 1}
					data["annotations"].append(ids | box)
			(scratch / f"instances_{split}.json").write_text(json.dumps(data))


find_data = partial(find_or_generate, generate)
