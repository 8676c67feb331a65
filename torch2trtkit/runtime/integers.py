"""Refuses the int64 values that a TensorRT with no int64 would wrap around."""

from collections.abc import Sequence

from ..artifact.manifest import Manifest
from ..errors import ExportError
from ..spec import targets
from ..spec.shapes import OVERFLOW
from .device import Tensors

_REMEDY = "Subtract an offset first, or build with TensorRT 10 or later, which has int64."


def _lacks_int64(manifest: Manifest) -> bool:
	return manifest.built_with is not None and not targets.find(manifest.built_with.target).int64


def narrowed_inputs(manifest: Manifest) -> list[str]:
	"""Returns the int64 inputs that the engine holds as int32, less those that are only indices or masks."""
	if not _lacks_int64(manifest):
		return []
	wide = [spec.name for spec in manifest.space.inputs if spec.dtype == "int64"]
	return [name for name in wide if manifest.checked_integers is None or name in manifest.checked_integers]


def require_int32(inputs: Tensors, names: Sequence[str]) -> None:
	"""Raises if one of the named inputs has a value beyond int32. For a tensor on the GPU, this waits for it."""
	for name in names:
		for value in () if 0 in inputs[name].shape else [end.item() for end in inputs[name].aminmax()]:
			if not -(2**31) <= value < 2**31:
				raise ExportError(f"{name} holds {value}, and this engine holds int64 as int32.", remedy=_REMEDY)


def can_overflow(manifest: Manifest) -> bool:
	"""Returns whether the engine computes int64 in int32, and has the output that says when that went wrong."""
	return _lacks_int64(manifest) and OVERFLOW in manifest.outputs


def require_no_overflow(outputs: Tensors) -> None:
	"""Raises if the engine's integer arithmetic wrapped around. This waits for the GPU."""
	if outputs[OVERFLOW.name].item():
		raise ExportError(
			"int64 arithmetic goes beyond int32 on these inputs, and this engine holds int64 as int32.", remedy=_REMEDY
		)
