"""Finds the replacements for a detector and its parts."""

import inspect
from typing import Any

from torch import nn
from torchvision.models.detection._utils import BoxCoder, BoxLinearCoder

from .anchors import Anchors
from .detectors import Detector, FCOSDetector, RetinaNetDetector, SSDDetector, TwoStageDetector
from .heads import Heads
from .mixing import Overridden, Part, require_stock
from .proposals import Proposals
from .roi_align import RoIAlign
from .transform import Transform

_PARTS: dict[type[Part], dict[str, type[Part]]] = {
	TwoStageDetector: {
		"transform": Transform,
		"rpn": Proposals,
		"rpn.anchor_generator": Anchors,
		"roi_heads": Heads,
		"roi_heads.box_roi_pool": RoIAlign,
		"roi_heads.mask_roi_pool": RoIAlign,
		"roi_heads.keypoint_roi_pool": RoIAlign,
	},
	RetinaNetDetector: {"transform": Transform, "anchor_generator": Anchors},
	FCOSDetector: {"transform": Transform, "anchor_generator": Anchors},
	SSDDetector: {"transform": Transform},
}
STOCK: list[Any] = [kind.stock for kind in _PARTS]


def replacements(model: nn.Module, *, own_forward: bool = False) -> dict[nn.Module, nn.Module]:
	"""Returns the replacements of a detector and its parts, by original.

	Raises `Overridden` if the model has code of its own in any of them, but for an `own_forward` around torchvision's.
	"""
	kind = next(kind for kind in _PARTS if isinstance(model, kind.stock))
	made = {model: kind.replacing(model, "the model", own_forward=own_forward)}
	for path, part in _PARTS[kind].items():
		owner, _, name = path.rpartition(".")
		if (module := getattr(model.get_submodule(owner), name)) is not None:
			made[module] = part.replacing(module, path)
			if module._forward_hooks or module._forward_pre_hooks:
				raise Overridden(f"{type(module).__name__} ({path}) has a hook, which the replacement would not run.")
	for module in made:
		if (coder := getattr(module, "box_coder", None)) is not None:
			# The model's own coder decodes the boxes, but a BoxCoder by its inner method.
			stock, methods = (BoxCoder, ("decode",)) if isinstance(coder, BoxCoder) else (BoxLinearCoder, ())
			require_stock(coder, stock, methods, f"the box_coder of {type(module).__name__}")
	return made


def has_stock_forward(model: nn.Module) -> bool:
	"""Returns whether the detector's forward is torchvision's or that of its replacement."""
	return inspect.getattr_static(model, "forward") in [kind.forward for kind in (Detector, *STOCK)]


def obstacle(model: Any) -> str | None:
	"""Returns a setting of torchvision's own that the replacements cannot follow, or None."""
	heads = getattr(model, "roi_heads", None)
	for name in ("box_roi_pool", "mask_roi_pool", "keypoint_roi_pool"):
		if getattr(getattr(heads, name, None), "sampling_ratio", 1) <= 0:
			return f"the sampling_ratio of roi_heads.{name} is adaptive, not a positive number"
	return None
