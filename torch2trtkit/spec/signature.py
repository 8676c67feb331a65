"""How the model is called, in a form that outlives the model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch

from ..errors import ExportError
from . import nesting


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
        for name, value in signature.bind(args, kwargs).items():
            signature.arguments[name] = nesting.describe(value, name, taken)
        return signature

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

    def flatten(self, bound: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Returns the input tensors of a call by name.

        Raises if the call differs from the example in anything but tensors.
        """
        tensors: dict[str, torch.Tensor] = {}
        for name in bound.keys() - self.arguments.keys():
            if name not in self.defaults:
                raise ExportError(f"{name} is not an argument of the export, which takes {list(self.arguments)}.")
            nesting.check_constant(self.defaults[name], bound[name], name)
        for name, layout in self.arguments.items():
            if name in bound:
                nesting.flatten(layout, bound[name], name, tensors)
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

        The state is empty here. The signature of a model with state overrides this.
        """
        return self.apply(model, self.arguments_with(tensors)), {}

    def arguments_with(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
        """Returns the example's arguments by name, with `tensors` in the place of its own."""
        return {name: nesting.restore(layout, tensors) for name, layout in self.arguments.items()}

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
