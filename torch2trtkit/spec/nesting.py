"""Nested Python values as flat, named tensors plus a JSON description that puts them back together."""

import dataclasses
import sys
import weakref
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Iterable, Mapping
from inspect import ismemberdescriptor
from types import ModuleType, SimpleNamespace
from typing import Any

from ..errors import ExportError
from . import caches

Layout = dict[str, Any]
"""One value. Its "kind" is tensor, number (a Python scalar that the graph computes), constant, list, tuple, mapping or
dataclass, which is any object with attributes. Containers have "items", and may have "keys" and a "class" to restore.

A "cache" is a DynamicCache, with its tensors as "items". In a result it may be an "argument". See `Signature.caches`.
"""

CONSTANTS = (type(None), bool, int, float, str)
DEEPEST = 64
_MOST_PARTS = 100_000
_SYMBOLIC = {"SymInt": "int64", "SymFloat": "float32", "SymBool": "bool"}
_classes_seen: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class Record(OrderedDict[str, Any]):
	"""Stands in for a result class that this process has not imported. Fields read by name, key or position."""

	def __getattr__(self, name: str) -> Any:
		if name not in self:
			raise AttributeError(name)
		return self[name]

	def __getitem__(self, key: Any) -> Any:
		return tuple(self.values())[key] if isinstance(key, int | slice) else super().__getitem__(key)


def is_tensor(value: Any) -> bool:
	"""Returns whether `value` is one of torch's tensors, without importing torch."""
	return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(value: Any) -> bool:
	"""Returns whether `value` is a tensor, a NumPy array, or another library's array on the GPU."""
	return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def describe(
	value: Any, path: str, taken: set[str], *, root: bool = False, updated: Mapping[int, Layout] | None = None
) -> Layout:
	"""Returns the layout of `value`. Its tensors are named after their path, and the names are added to `taken`.

	The fields of a `root` value are named without its path, so a result {"logits": ...} has the output "logits".
	`updated` has the layouts of the caches that were arguments, by the id of their first tensor.
	Raises if it holds itself, or is too deep or too large to be an interface.
	"""
	return _describe(value, path, _Walk(path, taken, updated or {}), root=root)


@dataclasses.dataclass
class _Walk:
	top: str
	taken: set[str]
	updated: Mapping[int, Layout]
	inside: dict[int, str] = dataclasses.field(default_factory=dict)
	"""The path of each container that is being described, by its id."""
	parts: int = 0

	def visit(self, value: Any, path: str) -> None:
		self.parts += 1
		if id(value) in self.inside:
			problem = f"{path} is {self.inside[id(value)]} again, so {self.top} holds itself"
		elif len(self.inside) > DEEPEST:
			problem = f"{self.top} is nested more than {DEEPEST} levels deep"
		elif self.parts > _MOST_PARTS:
			problem = f"{self.top} has over {_MOST_PARTS:,} parts"
		else:
			return
		raise ExportError(
			f"{problem}, and an engine takes and returns a fixed list of tensors.",
			remedy="Pass and return only the tensors that are needed, in plain lists, tuples or dicts.",
		)


def _describe(value: Any, path: str, walk: _Walk, *, root: bool = False) -> Layout:
	walk.visit(value, path)
	if is_tensor(value) or type(value).__name__ in _SYMBOLIC:
		while path in walk.taken:
			path += "_"
		walk.taken.add(path)
		if is_tensor(value):
			return {"kind": "tensor", "name": path}
		return {"kind": "number", "name": path, "dtype": _SYMBOLIC[type(value).__name__]}
	if isinstance(value, CONSTANTS):
		return {"kind": "constant", "value": value}
	if caches.is_cache(value):
		tensors = caches.tensors_of(value, path)
		if tensors and id(tensors[0]) in walk.updated:
			return walk.updated[id(tensors[0])]
		names = (f"{path}.{number // 2}.{caches.PARTS[number % 2]}" for number in range(len(tensors)))
		return {"kind": "cache", "items": [_describe(tensor, name, walk) for tensor, name in zip(tensors, names)]}

	layout: Layout
	if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
		layout = {"kind": "mapping", "keys": list(value)}
	elif dataclasses.is_dataclass(value) and not isinstance(value, type):
		layout = {"kind": "dataclass", "keys": [field.name for field in dataclasses.fields(value)]}
	elif isinstance(value, list | tuple):
		layout = {"kind": "list" if isinstance(value, list) else "tuple"}
		if fields := getattr(type(value), "__match_args__", None):  # named tuples, and torch.return_types
			layout["keys"] = list(fields)
	elif attributes := _attributes(value):
		layout = {"kind": "dataclass", "keys": attributes}
	else:
		hint = "pass use_cache=False" if "Cache" in type(value).__name__ else "convert it or leave it out"
		raise ExportError(
			f"{path} is a {type(value).__name__}, which an engine cannot take or return.",
			remedy=f"Use tensors, None, numbers and strings, in lists, tuples, dicts or plain objects: {hint}.",
		)
	if "keys" in layout and type(value) not in (dict, defaultdict):
		layout["class"] = f"{type(value).__module__}:{type(value).__qualname__}"
		_classes_seen[layout["class"]] = type(value)
	walk.inside[id(value)] = path
	layout["items"] = [
		_describe(item, key if root and key and isinstance(key, str) else f"{path}.{key}", walk)
		for key, item in zip(layout.get("keys") or range(sys.maxsize), _items(layout, value, path))
	]
	del walk.inside[id(value)]
	return layout


def _attributes(value: Any) -> list[str]:
	"""Returns the attribute names of a plain object that holds tensors, and none for any other value.

	A model's cache does not count as such an object, as the model goes on changing it.
	"""
	from torch import nn

	if isinstance(value, nn.Module | type | Mapping | ModuleType) or "Cache" in type(value).__name__:
		return []
	slots = [name for cls in type(value).__mro__ for name, member in vars(cls).items() if ismemberdescriptor(member)]
	names = [name for name in (*getattr(value, "__dict__", ()), *slots) if name[:2] != "__" and hasattr(value, name)]
	return names if not callable(value) and _holds_tensors([getattr(value, name) for name in names], 4) else []


def _holds_tensors(values: list[Any], depth: int) -> bool:
	"""Returns whether there is a tensor within `depth` levels of `values`.

	Looks level by level, and at each object once in a level, as objects may refer to each other.
	"""
	for _ in range(depth):
		if any(map(is_tensor, values)):
			return True
		values = list({id(item): item for value in values for item in _contents(value)}.values())
	return False


def _contents(value: Any) -> Iterable[Any]:
	if isinstance(value, list | tuple):
		return value
	return (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values()


def flatten(layout: Layout, value: Any, path: str, into: dict[str, Any], arrays: bool = False) -> dict[str, Any]:
	"""Adds the tensors of `value` to `into`, or with `arrays` any library's. Raises if it has another layout."""
	kind = layout["kind"]
	if kind == "tensor":
		if not (is_array(value) if arrays else is_tensor(value)):
			raise _mismatch(path, f"a {type(value).__name__}", "a tensor")
		into[layout["name"]] = value
	elif kind == "number":
		into[layout["name"]] = (torch := sys.modules["torch"]).full((), value, dtype=getattr(torch, layout["dtype"]))
	elif kind == "constant":
		check_constant(layout["value"], value, path)
	else:
		items = _items(layout, value, path)
		for key, child, item in zip(layout.get("keys") or range(len(items)), layout["items"], items):
			flatten(child, item, f"{path}.{key}", into, arrays)
	return into


def check_constant(fixed: Any, value: Any, path: str) -> None:
	"""Raises unless `value`, found at `path`, equals the Python constant that the export fixed there."""
	if not isinstance(value, CONSTANTS) or value != fixed:
		raise ExportError(
			f"{path} is {repr(value) if isinstance(value, CONSTANTS) else f'a {type(value).__name__}'}, "
			f"but the export fixes it at {fixed!r}.",
			remedy="Python values are constants of the graph. Make it a tensor, or export once for each value.",
		)


def restore(layout: Layout, tensors: Mapping[str, Any], arguments: Mapping[str, Any] | None = None) -> Any:
	"""Rebuilds the nested value that `layout` describes, holding `tensors`, and those `arguments` that it names."""
	kind = layout["kind"]
	if kind == "tensor":
		return tensors[layout["name"]]
	if kind == "number":
		return tensors[layout["name"]].item()
	if kind == "constant":
		return layout["value"]
	if arguments and layout.get("argument"):
		return arguments[layout["argument"]]
	items = [restore(child, tensors, arguments) for child in layout["items"]]
	if kind == "cache":
		return caches.holding(items)
	if "keys" not in layout:
		return items if kind == "list" else tuple(items)
	fields = dict(zip(layout["keys"], items))
	if "class" not in layout:
		return fields

	cls = _find_class(layout["class"])
	if kind == "tuple":
		if cls and issubclass(cls, tuple):
			return getattr(cls, "_make", cls)(items)
		return namedtuple("Result", layout["keys"], rename=True)(*items)
	has_fields = dataclasses.is_dataclass(cls)
	if cls is SimpleNamespace:
		return SimpleNamespace(**fields)
	# A manifest alone must not be able to make an instance of just any class.
	if kind == "dataclass" and (has_fields or layout["class"] in _classes_seen):
		instance = object.__new__(cls)  # the constructor has already had its effect on the fields
		for key, item in fields.items():
			object.__setattr__(instance, key, item)
		return instance
	if cls and issubclass(cls, Mapping):
		try:
			return cls(**fields) if has_fields else cls(fields)
		except TypeError:
			pass  # a constructor of its own
	return Record(fields) if all(isinstance(key, str) for key in fields) else fields


def _find_class(name: str) -> Any:
	"""Returns the class called "module:qualname", or None.

	Looks only among modules that are already imported: a manifest must not be able to import code.
	"""
	if name in _classes_seen:
		return _classes_seen[name]
	module, _, qualname = name.partition(":")
	found: Any = sys.modules.get(module)
	for part in qualname.split("."):
		found = getattr(found, "__dict__", {}).get(part)
	return found if isinstance(found, type) else None


def _items(layout: Layout, value: Any, path: str) -> list[Any]:
	if layout["kind"] == "cache":
		if len(tensors := caches.tensors_of(value, path)) != len(layout["items"]):
			raise _mismatch(path, f"a cache of {len(tensors) // 2} layers", f"one of {len(layout['items']) // 2}")
		return tensors
	if layout["kind"] in ("list", "tuple"):
		if not isinstance(value, list | tuple):
			raise _mismatch(path, f"a {type(value).__name__}", f"a {layout['kind']}")
		if "items" in layout and len(value) != len(layout["items"]):
			raise _mismatch(path, f"of length {len(value)}", f"length {len(layout['items'])}")
		return list(value)
	keys = layout["keys"]
	if isinstance(value, Mapping):
		if set(value) != set(keys):
			raise _mismatch(path, f"a mapping of {list(value)}", f"the keys {keys}")
		return [value[key] for key in keys]
	if layout["kind"] == "mapping" or not all(hasattr(value, key) for key in keys):
		raise _mismatch(path, f"a {type(value).__name__}", f"a {layout['kind']} of {keys}")
	return [getattr(value, key) for key in keys]


def _mismatch(path: str, given: str, wanted: str) -> ExportError:
	return ExportError(f"{path} is {given}, but the export has {wanted} there.")
