"""Adds a replacement's methods to a copy of a torchvision module, which keeps its weights, settings and training."""

import copy
import inspect
from functools import cache
from typing import Any, ClassVar

from torch import nn


class Overridden(TypeError):
	"""Reports that the model has code of its own where a replacement would put torchvision's."""


class Part(nn.Module):
	"""Replaces a part of a detector. Its class is combined with that of the module that it replaces."""

	stock: ClassVar[type]
	replaces: ClassVar[tuple[str, ...]]
	"""The methods of `stock` whose work it takes over, `forward` first."""

	@classmethod
	def replacing(cls, module: nn.Module, path: str, *, own_forward: bool = False) -> nn.Module:
		"""Returns a copy of `module` that shares its weights and has this class's methods. `path` is for errors."""
		if isinstance(module, Part):
			return module
		require_stock(module, cls.stock, cls.replaces[own_forward:], path)
		new = _blank(cls, type(module))
		vars(new).update({key: copy.copy(v) if isinstance(v, dict | set) else v for key, v in vars(module).items()})
		vars(new).pop("_compiled_call_impl", None)  # Module.compile() binds it to the original
		return new

	def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
		return _blank, type(self).__bases__, self.__getstate__()


def require_stock(value: Any, stock: type, methods: tuple[str, ...], path: str) -> None:
	"""Raises unless these methods of `value` are those of `stock`."""
	name = f"{type(value).__name__} ({path})"
	if not isinstance(value, stock):
		raise Overridden(f"{name} is not torchvision's {stock.__name__}.")
	for method in methods:
		if (own := inspect.getattr_static(value, method)) is not inspect.getattr_static(stock, method):
			code = getattr(own, "__code__", None)
			line = f" at {code.co_filename}:{code.co_firstlineno}" if code else ""
			raise Overridden(f"{name} overrides {stock.__name__}.{method}{line}, which the replacement would not run.")


@cache
def _combined(part: type[Part], original: type) -> type[Part]:
	return type(part.__name__, (part, original), {"__module__": part.__module__})


def _blank(part: type, original: type) -> Part:
	return object.__new__(_combined(part, original))
