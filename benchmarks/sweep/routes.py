"""The two ways to an engine. Each raises if the model does not convert."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import torch2trtkit

BATCHES = (2, 3, 1)
"""The example's size comes first."""
Calls = Sequence[tuple[Tensor, ...]]


def _require_match(model: nn.Module, args: tuple[Tensor, ...], result: Any) -> None:
    with torch.no_grad():
        expected = model(*args)
    sides = ([leaf for leaf in tree_leaves(side) if isinstance(leaf, Tensor)] for side in (result, expected))
    for actual, wanted in zip(*sides, strict=True):
        torch.testing.assert_close(actual, wanted, rtol=1e-3, atol=1e-3 * float(wanted.abs().float().mean()))


def ours(model: nn.Module, calls: Calls, folder: Path) -> None:
    """Exports with torch2trtkit, and compares its ONNX file with the model on every call."""
    path = folder / "model.engine"
    build = torch2trtkit.BuildOptions(progress=False, cache=False)
    torch2trtkit.export_engine(model, calls[0], path, samples=calls[1:], target="rtx", build=build)
    loaded = torch2trtkit.load_onnx(path)
    for args in calls:
        _require_match(model, args, loaded(*args))


def plain(model: nn.Module, calls: Calls, folder: Path) -> None:
    """Exports with torch.onnx.export, compares that file with the model on every call, and builds it."""
    path = str(folder / "model.onnx")
    dynamic = [{0: torch.export.Dim.DYNAMIC} for _ in calls[0]]
    torch.onnx.export(model, calls[0], path, dynamo=True, dynamic_shapes=dynamic, verbose=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    for args in calls:
        arrays = session.run(None, {name: tensor.numpy() for name, tensor in zip(names, args)})
        _require_match(model, args, list(map(torch.from_numpy, arrays)))
    del session
    _build(path, {name: tensor.shape[1:] for name, tensor in zip(names, calls[0])})


def _build(path: str, shapes: dict[str, torch.Size]) -> None:
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    config = builder.create_builder_config()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(path):
        raise RuntimeError(f"the parser refused it: {parser.get_error(0)}")
    profile = builder.create_optimization_profile()
    for name, shape in shapes.items():
        profile.set_shape(name, *((batch, *shape) for batch in sorted(BATCHES)))
    config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        raise RuntimeError("the build failed")


ROUTES = {"ours": ours, "plain": plain}
