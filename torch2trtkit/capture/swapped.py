"""The user's model with replacements in place, for as long as it is needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from ..errors import ExportError, summarize
from ..modules import Upsample, swap
from ..provenance import source
from ..spec.targets import Target
from .model import borrowed


class Swapped:
    """The user's model with its modules replaced for the length of a block.

    Unlike `swap_modules` this copies no weights, and works on models that cannot be copied.
    """

    def __init__(self, model: nn.Module, target: Target, made: swap.Replacements | None = None) -> None:
        """`made` holds replacements beyond the registered ones."""
        self.original = model
        self._target = target
        self._made = made or {}
        self.lines: list[str] = []
        """What was swapped, once `applied` has been entered."""

    @contextmanager
    def applied(self) -> Iterator[nn.Module]:
        """Yields the model in eval mode with the replacements in place, and restores it afterwards."""
        with borrowed(self.original):
            try:
                root, self.lines = swap.swap_in_place(self.original, self._made)
            except Exception as error:
                raise ExportError(
                    "a registered replacement could not be made.", source.of_exception(error), summarize(error)
                ) from error
            for module in root.modules():
                if isinstance(module, Upsample):
                    module._as_resize = self._target.fast_resize
            yield root
