"""Random crops of photographs, as ImageNet's classifiers take them."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms

_CROP = transforms.Compose(
	[
		transforms.RandomResizedCrop(224, scale=(0.25, 1)),
		transforms.RandomHorizontalFlip(),
		transforms.ToTensor(),
		transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
	]
)


class Crops(torch.utils.data.Dataset):
	"""A data set of `count` random, normalized crops, each [3, 224, 224]. The same `seed` gives the same crops."""

	def __init__(self, photos: Sequence[Path], count: int, seed: int) -> None:
		self._photos = [Image.open(path).convert("RGB") for path in photos]
		self._count = count
		self._seed = seed

	def __len__(self) -> int:
		return self._count

	def __getitem__(self, number: int) -> torch.Tensor:
		with torch.random.fork_rng([]):
			torch.manual_seed(self._seed * 1_000_003 + number)
			return _CROP(self._photos[number % len(self._photos)])
