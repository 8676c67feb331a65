"""Makes a dynamic size pass a model's test for `int`, behind which a trace would otherwise never look."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch

from ...provenance import source


def sizes_as_ints() -> AbstractContextManager[Any]:
    """While this lasts, `isinstance(size, int)` is true in the model's own code, as it is outside a trace."""

    def attribute(size: torch.SymInt, name: str) -> Any:
        if name == "__class__":  # which isinstance asks for, once the real class has not matched
            frame = sys._getframe(1)
            if frame.f_code.co_name == "__instancecheck__" and frame.f_back:  # of numbers.Integral and the like
                frame = frame.f_back
            if source.is_model_code(frame.f_code.co_filename):
                return int
        return object.__getattribute__(size, name)

    return mock.patch.object(torch.SymInt, "__getattribute__", attribute)
