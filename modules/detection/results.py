"""From lists of images to batches of one size, and from padded results back to torchvision's."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

# The bits of an image's entry in `limit`.
CANDIDATES_HIT = 1
ROUNDS_HIT = 2
PROPOSAL_ROUNDS_HIT = 4


def by_size(images: Sequence[Tensor] | Tensor) -> list[list[int]]:
	"""Groups the images by size, dtype and device, and returns the indices of each group."""
	if not isinstance(images, list | tuple | Tensor):
		raise ValueError(f"a detector takes a list of images [C, H, W], not a {type(images).__name__}.")
	groups: dict[object, list[int]] = {}
	for place, image in enumerate(images):
		if not isinstance(image, Tensor) or image.ndim != 3 or not image.is_floating_point():
			given = f"{image.dtype} {list(image.shape)}" if isinstance(image, Tensor) else f"a {type(image).__name__}"
			raise ValueError(f"a detector takes a list of float images [C, H, W], but item {place} is {given}.")
		groups.setdefault((image.shape, image.dtype, image.device), []).append(place)
	return list(groups.values())


def stacked(images: Sequence[Tensor] | Tensor, places: Sequence[int]) -> Tensor:
	"""Stacks the images at the indices `places` into a batch."""
	return images[places[0]][None] if len(places) == 1 else torch.stack([images[place] for place in places])


def trimmed(padded: Mapping[str, Tensor], keys: Sequence[str], size: Sequence[int]) -> list[dict[str, Tensor]]:
	"""Cuts padded outputs down to torchvision's result for each image.

	`size` is the height and width of the batch.
	"""
	results = []
	rows = {key: padded[key].unbind() for key in keys}
	for image, (count,) in enumerate(padded["count"].tolist()):
		result = {key: values[image][:count] for key, values in rows.items()}
		if "masks" in result:
			from torchvision.models.detection.roi_heads import paste_masks_in_image

			result["masks"] = paste_masks_in_image(result["masks"][:, None], result["boxes"], size)
		results.append(result)
	return results
