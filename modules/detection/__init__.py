"""Replacements for torchvision's detectors. The files here load torchvision, so they are imported only for one."""

from torch import nn

_STOCK = {
	f"torchvision.models.detection.{name}"
	for name in ("generalized_rcnn.GeneralizedRCNN", "retinanet.RetinaNet", "fcos.FCOS", "ssd.SSD")
}


def is_detector(module: nn.Module) -> bool:
	"""Returns whether `module` is one of torchvision's detectors, or of a subclass."""
	return any(f"{kind.__module__}.{kind.__name__}" in _STOCK for kind in type(module).__mro__)
