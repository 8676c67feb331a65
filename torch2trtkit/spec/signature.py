"""How the model is called, in a form that outlives the model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from ..errors import ExportError
from . import caches, nesting

if TYPE_CHECKING:  # a loaded export needs no torch
	import torch

_TOKENS = ("input_ids", "inputs_embeds")


@dataclass(frozen=True)
class Signature:
	"""The parameters of the model's `forward`, and the way in which the example filled them."""

	positional: list[str]
	"""The parameters of forward that can be given by position."""
	rest: str | None
	"""The name of its *args."""
	by_position: int
	"""How many of `positional` the example gave by position."""
	defaults: dict[str, Any]
	arguments: dict[str, nesting.Layout]
	"""The layout of each argument of the example."""

	@classmethod
	def of(cls, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Signature:
		"""Reads the signature of `forward` as the example calls it. Raises if the example does not fit it."""
		declared = inspect.signature(forward)
		try:
			declared.bind(*args, **kwargs)
		except TypeError as error:
			names = ", ".join(declared.parameters)
			raise ExportError(f"the example does not fit forward({names}): {error}.") from None
		parameters = declared.parameters.values()
		positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
		signature = cls(
			positional=positional,
			rest=next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None),
			by_position=min(len(args), len(positional)),
			defaults={p.name: p.default for p in parameters if isinstance(p.default, nesting.CONSTANTS)},
			arguments={},
		)
		taken: set[str] = set()
		bound = signature.bind(args, kwargs)
		for name, value in bound.items():
			signature.arguments[name] = layout = nesting.describe(value, name, taken)
			if _holds_cache(layout):
				raise ExportError(f"{name} has a cache inside it.", remedy="Pass the cache as an argument of its own.")
		for name in signature.caches:
			signature.arguments[name] |= _as_argument(name, signature.arguments[name], bound, taken)
		return signature

	@property
	def caches(self) -> list[str]:
		"""The arguments that are a DynamicCache, which a call updates.

		The layout of one also has the outputs that are its "next" tensors, the shapes and dtypes that stand for an
		"empty" cache, and the argument with the "tokens", whose batch it has.
		"""
		return [name for name, layout in self.arguments.items() if layout["kind"] == "cache"]

	def to_json(self) -> dict[str, Any]:
		"""Returns the fields that the manifest stores."""
		return {field.name: getattr(self, field.name) for field in fields(Signature)}

	def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
		"""Returns the arguments of a call by parameter name. Defaults are not filled in."""
		bound = dict(zip(self.positional, args))
		if len(args) > len(self.positional):
			if self.rest is None:
				raise ExportError(f"{len(args)} arguments were given, but the model takes {self.positional}.")
			bound[self.rest] = tuple(args[len(self.positional) :])
		for name, value in kwargs.items():
			if name in bound:
				raise ExportError(f"{name} was given both by position and by keyword.")
			bound[name] = value
		return bound

	def flatten(self, bound: Mapping[str, Any], arrays: bool = False) -> dict[str, torch.Tensor]:
		"""Returns the input tensors of a call by name. With `arrays`, they may be any library's.

		Raises if the call differs from the example in anything but tensors.
		"""
		tensors: dict[str, torch.Tensor] = {}
		for name in bound.keys() - self.arguments.keys():
			if name not in self.defaults:
				raise ExportError(f"{name} is not an argument of the export, which takes {list(self.arguments)}.")
			nesting.check_constant(self.defaults[name], bound[name], name)
		for name, layout in self.arguments.items():
			if name in bound and layout["kind"] == "cache" and not caches.tensors_of(bound[name], name):
				tensors |= _empty_cache(layout, bound.get(layout["tokens"]))
			elif name in bound:
				nesting.flatten(layout, bound[name], name, tensors, arrays)
			elif name not in self.defaults or layout != {"kind": "constant", "value": self.defaults[name]}:
				raise ExportError(f"{name} is missing. The export takes {list(self.arguments)}.")
		return tensors

	def call(self, model: Callable[..., Any], tensors: Mapping[str, torch.Tensor]) -> Any:
		"""Calls `model` the way the example did, with other tensors."""
		return self.run(model, tensors)[0]

	def run(
		self, model: Callable[..., Any], tensors: Mapping[str, torch.Tensor]
	) -> tuple[Any, dict[str, torch.Tensor]]:
		"""Calls `model` as `call` does, and returns its result and its new state, by the names of the outputs.

		The state is that of the caches here. The signature of a model with other state overrides this.
		"""
		arguments = self.arguments_with(tensors)
		return self.apply(model, arguments), self.new_caches(arguments)

	def new_caches(self, arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
		"""Returns the tensors that a call has left in the caches among its `arguments`, by the names of the outputs."""
		tensors: dict[str, torch.Tensor] = {}
		for name in self.caches:
			nesting.flatten(self._updated(name), arguments[name], name, tensors)
		return tensors

	def update_caches(self, arguments: Mapping[str, Any], outputs: Mapping[str, torch.Tensor]) -> None:
		"""Does to the caches among a call's `arguments` what the model would have done."""
		for name in self.caches:
			caches.holding([outputs[item["name"]] for item in self.arguments[name]["next"]], arguments[name])

	def describe_result(self, value: Any, state: Mapping[str, torch.Tensor], taken: set[str]) -> nesting.Layout:
		"""Returns the layout of what `run` gave. A cache that was an argument needs no further outputs there."""
		layouts = map(self._updated, self.caches)
		updated = {id(state[item["name"]]): layout for layout in layouts for item in layout["items"][:1]}
		return nesting.describe(value, "output", {*taken, *state}, root=True, updated=updated)

	def _updated(self, cache: str) -> nesting.Layout:
		return {"kind": "cache", "argument": cache, "items": self.arguments[cache]["next"]}

	def arguments_with(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
		"""Returns the example's arguments by name, with `tensors` in the place of its own.

		A cache of length 0 is a fresh one, as that is what a caller has, and a model can tell the two apart.
		"""

		def is_fresh(layout: nesting.Layout) -> bool:
			first = layout["items"][:1] if layout["kind"] == "cache" else ()
			return any(tensors[item["name"]].shape[caches.LENGTH] == 0 for item in first)

		return {
			name: caches.holding([]) if is_fresh(layout) else nesting.restore(layout, tensors)
			for name, layout in self.arguments.items()
		}

	def keys_of(self, tensor: str) -> tuple[Any, ...]:
		"""Returns the name of the argument that holds an input tensor, and the keys that lead to it there."""
		pending: list[tuple[tuple[Any, ...], nesting.Layout]] = [((n,), part) for n, part in self.arguments.items()]
		for keys, layout in pending:
			if layout["kind"] == "tensor" and layout["name"] == tensor:
				return keys
			items = layout.get("items", ())
			by_key = zip(layout["keys"], items) if layout["kind"] in ("mapping", "dataclass") else enumerate(items)
			pending += [((*keys, key), item) for key, item in by_key]
		raise ExportError(f"the export has no input {tensor!r}.", remedy="Export again.")

	def apply(self, model: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
		"""Calls `model` with arguments by name, passing by position those that the example did."""
		kwargs = dict(arguments)
		args = [kwargs.pop(name) for name in self.positional[: self.by_position]]
		if self.rest is not None:
			args.extend(kwargs.pop(self.rest, ()))
		return model(*args, **kwargs)


def _holds_cache(layout: nesting.Layout) -> bool:
	return any(item["kind"] == "cache" or _holds_cache(item) for item in layout.get("items", ()))


def _as_argument(name: str, layout: nesting.Layout, bound: Mapping[str, Any], taken: set[str]) -> nesting.Layout:
	"""Returns what the layout of a cache needs besides its items. See `Signature.caches`."""
	tensors = caches.tensors_of(bound[name], name)
	batch = tensors[0].shape[:1] if tensors else None
	alike = [key for key, value in bound.items() if nesting.is_tensor(value) and value.shape[:1] == batch]
	return {
		"tokens": min(alike, key=lambda key: key not in _TOKENS, default=None),
		"empty": [
			{"dtype": str(t.dtype).removeprefix("torch."), "shape": [*t.shape[:-2], 0, t.shape[-1]]} for t in tensors
		],
		"next": [nesting.describe(t, f"{item['name']}.next", taken) for item, t in zip(layout["items"], tensors)],
	}


def _empty_cache(layout: nesting.Layout, tokens: Any) -> dict[str, torch.Tensor]:
	"""Returns the inputs that stand for a fresh cache, with the batch and on the device of `tokens`."""
	import torch

	has_batch = isinstance(tokens, torch.Tensor) and tokens.ndim
	return {
		item["name"]: torch.empty(
			[len(tokens), *empty["shape"][1:]] if has_batch else empty["shape"],
			dtype=getattr(torch, empty["dtype"]),
			device=tokens.device if has_batch else None,
		)
		for item, empty in zip(layout["items"], layout["empty"])
	}
