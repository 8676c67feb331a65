"""Runs the user's model for inference and hands it back as it was found."""

from __future__ import annotations

import copy
import random
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from ..errors import ExportError

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def unwrap(model: nn.Module, path: str | None = None) -> nn.Module:
    """The module inside any DataParallel, DistributedDataParallel and torch.compile wrappers."""
    if isinstance(model, torch.jit.ScriptModule):
        raise ExportError(
            "a TorchScript module cannot be captured.",
            path and f"module {path}",
            remedy="Pass the nn.Module that it was made from.",
        )
    if not isinstance(model, nn.Module):
        raise ExportError(
            f"the model is a {type(model).__name__}, not an nn.Module.",
            remedy="Build the model and load its weights first. Wrap a function in a module's forward.",
        )
    if isinstance(model, _PARALLEL):
        return unwrap(model.module)
    return unwrap(model._modules["_orig_mod"] or model) if "_orig_mod" in model._modules else model


def copies(tensors: Mapping[str, torch.Tensor], device: torch.device | str | None) -> dict[str, torch.Tensor]:
    """Inputs that a model may overwrite. With no `device`, each stays where it is."""
    return {
        name: tensor.detach().to(device or tensor.device, copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


@contextmanager
def borrowed(model: nn.Module, *, on_cpu: bool = False) -> Iterator[nn.Module]:
    """Yields `model` in eval mode, with no wrappers inside it and no reduced-precision shortcuts.

    Afterwards its modes, attributes and buffers, and every random generator, are as before. The model is not
    deep-copied: many cannot be, and closures inside a copy would still point at the original.
    """
    with ExitStack() as stack:
        for context in (random_state(), eval_mode(model), _scratch_state(model, on_cpu), _full_precision()):
            stack.enter_context(context)
        with torch.inference_mode(False), torch.no_grad():
            yield model


@contextmanager
def random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """A graph shares the model's weights, which some models change in eval(), so this lasts until it is saved."""
    modes = {module: module.training for module in model.modules()}
    try:
        if any(modes.values()):
            model.eval()
        yield
    finally:
        # Through train(), since an override may have more to undo. Parents come first, as they set their children.
        for module, training in modes.items():
            if module.training != training:
                module.train(training)


@contextmanager
def _scratch_state(model: nn.Module, on_cpu: bool) -> Iterator[None]:
    """Gives each module a copy of its attributes to change. Parameters are shared unless they must move."""
    stand_ins: dict[int, torch.Tensor] = {}

    def stand_in(value: Any, depth: int) -> Any:
        if type(value) in (list, dict, OrderedDict) and depth:
            value = copy.copy(value)
            for key in range(len(value)) if isinstance(value, list) else value:
                value[key] = stand_in(value[key], depth - 1)
        elif isinstance(value, torch.Tensor):
            device = torch.device("cpu") if on_cpu else value.device
            if isinstance(value, nn.Parameter) and value.device == device:
                return value
            if id(value) not in stand_ins:
                moved = value.detach().to(device, copy=True)
                stand_ins[id(value)] = nn.Parameter(moved, False) if isinstance(value, nn.Parameter) else moved
            return stand_ins[id(value)]
        return value

    paths = {module: path for path, module in model.named_modules()}
    saved = {module: dict(module.__dict__) for module in paths}
    try:
        for module, attributes in saved.items():
            module.__dict__.update({name: stand_in(value, 2) for name, value in attributes.items()})
            module.__dict__.pop("_compiled_call_impl", None)  # left by Module.compile()
            for name, child in attributes["_modules"].items():
                if child is not None:
                    module._modules[name] = unwrap(child, paths[child])
        yield
    finally:
        for module, attributes in saved.items():
            module.__dict__.clear()
            module.__dict__.update(attributes)


@contextmanager
def _full_precision() -> Iterator[None]:
    """TF32 and autocast would put their own rounding into the reference."""
    backends: Any = torch.backends
    switches = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    switches += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    with ExitStack() as stack:
        # torch's older switches keep the newer ones in step, but not the reverse, and raise once the two disagree.
        with suppress(RuntimeError):
            if backends.cudnn.allow_tf32:
                stack.callback(setattr, backends.cudnn, "allow_tf32", True)
                backends.cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        for switch in switches:
            if switch.fp32_precision in ("tf32", "bf16"):
                stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
                switch.fp32_precision = "ieee"
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield
