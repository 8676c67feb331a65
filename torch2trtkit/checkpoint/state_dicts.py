"""Finds the state dicts in a checkpoint, wherever a training framework has put them."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..artifact.file_kinds import head_of
from ..errors import ExportError
from .inert import Inert, load_inert
from .read import Untrusted, read_checkpoint
from .walk import walk

StateDict = Mapping[str, Any]
_DEEPEST = 4
_SETTINGS = ("hyper_parameters", "hparams", "datamodule_hyper_parameters")
"""Where Lightning keeps the arguments of a model's constructor. A network among them is no further set of weights."""


def read_state_dicts(path: Path, trusted: bool) -> dict[str, StateDict]:
	"""Returns the state dicts of a checkpoint by their places, such as "state_dict", or "" for the whole.

	Unless the file is `trusted`, Python objects in it are passed over. It raises if one of them may hold weights.
	"""
	try:
		return dict(_state_dicts(read_checkpoint(path, trusted)[0], "", _DEEPEST))
	except Untrusted as refusal:
		if not head_of(path, "a checkpoint").startswith(b"PK\x03\x04"):
			raise
		try:
			checkpoint = _without_settings(load_inert(path))
		except Exception:
			raise refusal from None
		found = dict(_state_dicts(checkpoint, "", _DEEPEST))
		hidden = [value.parts for _, value in walk(checkpoint) if isinstance(value, Inert)]
		if not found or any(isinstance(value, Tensor) for _, value in walk(hidden)):
			raise
		return found


def require_real(weights: StateDict, path: Path) -> None:
	"""Raises if one of the weights is an object that `read_state_dicts` has passed over."""
	for key, value in weights.items():
		if any(isinstance(part, Inert) or part is Inert for _, part in walk(value)):
			raise Untrusted(path, f"It holds a Python object in {key}.")


def _without_settings(value: Any) -> Any:
	if isinstance(value, dict) and any(key in value for key in _SETTINGS):
		return {key: item for key, item in value.items() if key not in _SETTINGS}
	return value


def _state_dicts(value: Any, place: str, depth: int) -> Iterator[tuple[str, StateDict]]:
	value = value.state_dict() if isinstance(value, nn.Module) else _without_settings(value)
	if isinstance(value, Mapping):
		if all(isinstance(key, str) for key in value) and any(isinstance(item, Tensor) for item in value.values()):
			yield place, value
	elif isinstance(value, list | tuple):
		value = dict(enumerate(value))
	else:
		return
	for key, item in value.items() if depth else ():
		yield from _state_dicts(item, f"{place}.{key}".removeprefix("."), depth - 1)


def renamed(weights: StateDict, keys: Mapping[str, str], modules: Mapping[str, str]) -> OrderedDict[str, Any]:
	"""Returns the weights that `keys` names, under the keys that it gives them.

	`modules` does the same for the versions of the modules, by which `load_state_dict` reads an older layout.
	"""
	result: Any = OrderedDict((new, weights[old]) for old, new in keys.items())
	if versions := getattr(weights, "_metadata", None):
		result._metadata = OrderedDict((new, versions[old]) for old, new in modules.items() if old in versions)
	return result


def weights_at(path: Path, key: str, trusted: bool) -> OrderedDict[str, Any]:
	"""Returns one plain state dict of a checkpoint. `key` is its place, then any prefix: "state_dict.model"."""
	found = read_state_dicts(path, trusted)
	wanted = f"{key.rstrip('.')}.".removeprefix(".")
	for place in sorted(found, key=len, reverse=True):
		start = f"{place}.".removeprefix(".")
		prefix = wanted.removeprefix(start)
		keys = {name: name.removeprefix(prefix) for name in found[place] if name.startswith(prefix)}
		if wanted.startswith(start) and keys:
			paths = [name for name in getattr(found[place], "_metadata", ()) if f"{name}.".startswith(prefix)]
			weights = renamed(found[place], keys, {name: name[len(prefix) :] for name in paths})
			require_real(weights, path)
			return weights
	known = [place for place in found if place]
	known += [f"{place}.{k.partition('.')[0]}".removeprefix(".") for place in found for k in found[place] if "." in k]
	places = ", ".join(map(repr, list(dict.fromkeys(known))[:12]))
	raise ExportError(f"{path} holds no weights at {key!r}.", remedy=f"It has them in: {places}." if known else None)
