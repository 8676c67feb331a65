"""Puts replacements in the place of a model's modules."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from .detection import is_detector
from .inherit import inherit
from .upsample import Upsample

Original = TypeVar("Original", bound=nn.Module)
Replacements = dict[nn.Module, nn.Module]

_registry: dict[type, Callable[[Any], nn.Module | None]] = dict.fromkeys(
	(nn.Upsample, nn.UpsamplingNearest2d, nn.UpsamplingBilinear2d), Upsample._replacing
)


def register_replacement(kind: type[Original], make: Callable[[Original], nn.Module | None] | None) -> None:
	"""Makes `swap_modules` and every export replace modules of exactly the class `kind`.

	`make` takes the module and returns its replacement, which may share its weights, or None to leave it. If `make` is
	None, the class is no longer replaced. The replacement gets the module's hooks, and the attributes that it lacks.
	"""
	if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
		raise TypeError(f"`kind` is {kind!r}, but must be a subclass of nn.Module.")
	if make is None:
		_registry.pop(kind, None)
	elif callable(make):
		_registry[kind] = make
	else:
		raise TypeError(f"`make` is {make!r}, but must be a function from a module to its replacement.")


def swap_modules(model: nn.Module) -> nn.Module:
	"""Returns a deep copy of `model` with the registered replacements in place. `model` is left alone."""
	if not isinstance(model, nn.Module):
		raise TypeError(f"the model is a {type(model).__name__}, not an nn.Module.")
	# Attributes computed from weights, such as weight_norm's, are tensors that deepcopy refuses.
	computed = [value for m in model.modules() for value in vars(m).values() if getattr(value, "grad_fn", None)]
	model = copy.deepcopy(model, {id(value): value.detach().clone() for value in computed})
	made: Replacements = {}
	for module in model.modules():
		if is_detector(module) and type(module) not in _registry:
			from .detection import replace

			made.update({} if replace.obstacle(module) else replace.replacements(module))
	return swap_in_place(model, made)[0]


def swap_in_place(model: nn.Module, made: Replacements) -> tuple[nn.Module, list[str]]:
	"""Puts the replacements into `model` itself, and returns the new root and a line for each swap.

	`made` keeps the replacements, so that none is made twice.
	"""
	lines: list[str] = []
	seen: set[nn.Module] = set()

	def visit(module: nn.Module, path: str, within: tuple[nn.Module, ...]) -> nn.Module:
		if module not in made:
			made[module] = _replacement(module)
		new = module if module in within else made[module]  # a replacement may wrap the module that it replaces
		if new is not module:
			if type(module) in _registry:
				inherit(new, module)
			lines.append(f"{path or 'the model'}: {_name(module)} -> {_name(new)}")
		if new not in seen:
			seen.add(new)
			for name, child in list(new._modules.items()):
				if child is not None:
					new._modules[name] = visit(child, f"{path}.{name}" if path else name, (*within, module))
		return new

	return visit(model, "", ()), lines


def _replacement(module: nn.Module) -> nn.Module:
	make = _registry.get(type(module))
	new = make(module) if make and "forward" not in vars(module) else None
	if new is None or new is module:
		return module
	if not isinstance(new, nn.Module):
		raise TypeError(f"the replacement for {_name(module)} is a {type(new).__name__}, not an nn.Module.")
	own = set(module.modules())
	for part in new.modules():
		if part not in own:
			part.training = module.training
	return new


def _name(module: nn.Module) -> str:
	kind = type(module)
	if kind.__module__.startswith("torch.nn."):
		return f"nn.{kind.__name__}"
	return f"{__package__}.{kind.__name__}" if kind.__module__.startswith(f"{__package__}.") else kind.__name__
