"""Reads `input_names` and `output_names`, the names that another program expects an engine's tensors to have."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import ExportError

Names = Sequence[str] | Mapping[str, str]
"""New names for the first tensors in order, or a mapping from default names to new ones."""


def check_names(given: Any, argument: str) -> None:
	"""Raises unless the argument is None, or a list or a mapping of names."""
	if given is None:
		return
	if not isinstance(given, Mapping | list | tuple):
		remedy = 'Pass a list such as ["images"], or a mapping from default names such as {"x": "images"}.'
		raise ExportError(f"`{argument}` is a {type(given).__name__}.", remedy=remedy)
	names = list(given.values() if isinstance(given, Mapping) else given)
	for name in names:
		if not (isinstance(name, str) and name.isprintable() and name.strip()):
			raise ExportError(f"`{argument}` holds {name!r}, but a name must be printable text that is not blank.")
		if names.count(name) > 1:
			raise ExportError(f"`{argument}` holds {name!r} twice.")


def new_names(given: Names | None, defaults: Sequence[str], argument: str) -> dict[str, str]:
	"""Returns the new name of each tensor that the argument names, by its default name."""
	remedy = f"Their default names are: {', '.join(map(repr, defaults))}."
	kind = argument.removesuffix("_names")
	if isinstance(given, Mapping):
		for name in given.keys() - set(defaults):
			raise ExportError(f"`{argument}` renames {name!r}, which is not among the {kind}s.", remedy=remedy)
		return dict(given)
	if len(given or ()) > len(defaults):
		count = f"{len(defaults)} {kind}{'s' * (len(defaults) != 1)}"
		raise ExportError(f"`{argument}` has {len(given or ())} names, but the model has {count}.", remedy=remedy)
	return dict(zip(defaults, given or ()))


def require_distinct(names: Mapping[str, str], defaults: Sequence[str]) -> None:
	"""Raises if two of the tensors would share a name after the renaming."""
	for name, count in Counter(names.get(name, name) for name in defaults).items():
		if count > 1:
			first, second, *_ = (default for default in defaults if names.get(default, default) == name)
			raise ExportError(
				f"{first} and {second} would both be named {name!r}.",
				remedy="Give every input and output a name of its own.",
			)


def by_default_names(
	dynamic_axes: Any, names: Mapping[str, str], defaults: Sequence[str], output_names: Names | None
) -> Any:
	"""Returns `dynamic_axes` with each key that is a new name replaced by the default one, which takes precedence.

	Entries for `output_names`, which torch.onnx.export asks for, are dropped, as their shapes follow.
	"""
	if isinstance(dynamic_axes, list | tuple):
		return [by_default_names(profile, names, defaults, output_names) for profile in dynamic_axes]
	if not isinstance(dynamic_axes, Mapping):
		return dynamic_axes
	back = {new: old for old, new in names.items() if new not in defaults and old not in dynamic_axes}
	outputs = set(output_names.values() if isinstance(output_names, Mapping) else output_names or ())
	outputs -= {*back, *(name.partition(".")[0] for name in defaults), *defaults}
	return {back.get(key, key): axes for key, axes in dynamic_axes.items() if key not in outputs}
