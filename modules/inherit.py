"""Gives a replacement what the rest of a model may expect of the module that it replaces."""

from functools import partial
from types import FunctionType
from typing import Any

from torch import nn

_TORCHS_OWN = vars(nn.Module())


def inherit(new: nn.Module, original: nn.Module) -> None:
	"""Gives `new` the hooks of `original`, and each attribute that it lacks. Doing so twice changes nothing.

	Weights and children become plain attributes, so that they enter neither its `state_dict` nor, in a container, its
	`forward`. A replacement that wraps the original gets no hooks, as they run there.
	"""
	for name, value in _attributes(original, new).items():
		# An instance may hide a method of nn.Module, as with `module.type = "upsample"`.
		hides = name in vars(original) and not name.startswith("_") and name not in vars(new)
		is_free = not hasattr(new, name) or (hides and getattr(type(new), name, None) is getattr(nn.Module, name, ...))
		if is_free and value is not new:
			vars(new)[name] = value
	if original not in set(new.modules()):
		_copy_hooks(new, original)


def _attributes(original: nn.Module, new: nn.Module) -> dict[str, Any]:
	"""Returns the constants and methods of the module's classes other than torch's, and all that it holds itself."""
	found: dict[str, Any] = {}
	for kind in reversed(type(original).__mro__[:-1]):
		if not kind.__module__.startswith("torch."):
			for name, value in vars(kind).items():
				if isinstance(value, FunctionType):
					found[name] = partial(value, new)
				elif isinstance(value, staticmethod | classmethod) or not hasattr(value, "__get__"):
					found[name] = getattr(original, name)
	found |= {**original._parameters, **original._buffers, **original._modules, **vars(original)}
	return {name: value for name, value in found.items() if not (name.startswith("__") or name in _TORCHS_OWN)}


def _copy_hooks(new: nn.Module, original: nn.Module) -> None:
	for name in _TORCHS_OWN:
		if "_hooks" in name:
			vars(new)[name].update(vars(original).get(name, {}))
	for key, hook in original._load_state_dict_pre_hooks.items():
		if getattr(hook, "with_module", False):  # it holds a weak reference to the original
			wrapper: Any = hook
			new._load_state_dict_pre_hooks[key] = type(wrapper)(wrapper.hook, new)
	if original._backward_hooks:
		new._is_full_backward_hook = original._is_full_backward_hook
