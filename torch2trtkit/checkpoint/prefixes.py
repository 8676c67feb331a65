"""Takes the names of DataParallel's and torch.compile's wrappers out of state dicts."""

from typing import Any

from ..errors import ExportError
from .walk import walk

_PARALLEL = "module"
_COMPILED = "_orig_mod"


def strip_wrappers(checkpoint: Any) -> list[str]:
	"""Renames the keys in place, and returns a note for each dict that had such keys."""
	notes = []
	for place, table in walk(checkpoint):
		if isinstance(table, dict) and table and all(isinstance(key, str) for key in table):
			if count := _strip(table, place):
				notes.append(f"renamed {count} keys of {place}")
			if any(key.startswith(f"{_PARALLEL}.") for key in table):
				notes.append(f"kept `{_PARALLEL}.` in {place}: only some keys have it, so it names a part of the model")
	return notes


def _strip(table: dict[str, Any], place: str) -> int:
	"""Any module can be compiled, but a parallel wrapper is told from a part called `module` only at the front."""
	paths = [[name for name in key.split(".")[:-1] if name != _COMPILED] for key in table]
	depth = 0
	while all(path[depth : depth + 1] == [_PARALLEL] for path in paths):
		depth += 1
	old_keys: dict[str, str] = {}
	for key, path in zip(table, paths):
		new = ".".join([*path[depth:], key.rpartition(".")[2]])
		if old_keys.setdefault(new, key) != key:
			raise ExportError(
				f"{old_keys[new]!r} and {key!r} in {place} would both become {new!r}.", remedy="Keep the prefixes."
			)
	count = sum(new != key for new, key in old_keys.items())
	if count:
		renamed = {new: table[key] for new, key in old_keys.items()}
		table.clear()
		table.update(renamed)
		# The versions of the modules, by their paths. A wrapper comes before what it wraps, which takes its place.
		versions = getattr(table, "_metadata", {})
		for key, version in [(key, versions.pop(key)) for key in list(versions)]:
			versions[".".join([name for name in key.split(".") if name != _COMPILED][depth:])] = version
	return count
