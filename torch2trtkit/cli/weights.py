"""Loads --checkpoint into the model. Every key must fit: verification cannot see that weights were left random."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..capture.model import unwrap
from ..checkpoint.prefixes import strip_wrappers
from ..checkpoint.read import read_checkpoint
from ..errors import ExportError


def load_weights(model: nn.Module, path: Path, key: str | None, trusted: bool) -> None:
    """Loads the state dict of a checkpoint into the model. Raises unless every key fits.

    `key` picks one of several state dicts. The default is the one that shares the most keys with the model.
    """
    model = unwrap(model)
    found = dict(_state_dicts(read_checkpoint(path, trusted)[0], "", 3))
    if not found or (key is not None and key not in found):
        places = f"It has them in: {', '.join(map(repr, found))}." if found else None
        raise ExportError(f"{path} holds no weights{'' if key is None else f' at {key!r}'}.", remedy=places)
    wanted = model.state_dict().keys()
    for table in found.values():
        if wanted.isdisjoint(table) or any("_orig_mod." in name for name in table):
            strip_wrappers(table)
    shared = {place: len(wanted & table.keys()) for place, table in found.items() if key in (None, place)}
    best = [place for place, count in shared.items() if count == max(shared.values())]
    if best[1:] and shared[best[0]]:
        raise ExportError(
            f"{path} holds several sets of weights: {', '.join(map(repr, best))}.",
            remedy="Choose with --checkpoint-key.",
        )
    try:
        model.load_state_dict(found[best[0]])
    except RuntimeError as error:
        lines = [line.strip()[:400] for line in str(error).splitlines()[1:6]]
        raise ExportError(
            f"{path} does not fit the model.", *lines, remedy="Check the factory and its --arg."
        ) from None


def _state_dicts(value: Any, place: str, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    value = value.state_dict() if isinstance(value, nn.Module) else value
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value) and any(isinstance(v, torch.Tensor) for v in value.values()):
            yield place, value
        for key, item in value.items() if depth else ():
            if isinstance(item, Mapping | nn.Module):
                yield from _state_dicts(item, f"{place}.{key}".removeprefix("."), depth - 1)
