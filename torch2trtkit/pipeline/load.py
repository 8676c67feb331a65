"""Loads a finished export as a module that is called like the model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..artifact.files import PathLike
from ..artifact.manifest import Manifest
from ..runtime.engine import open_engine
from ..runtime.module import ExportedModule, OnLimit
from .family import FAMILIES

if TYPE_CHECKING:
	import torch
	from torch import nn


def load_engine(
	path: PathLike,
	*,
	device: torch.device | str | int | None = None,
	max_graphs: int = 8,
	max_concurrency: int = 4,
	on_limit: OnLimit = "exact",
	plugins: Sequence[PathLike] = (),
) -> nn.Module:
	"""Loads the engine at `path` as an nn.Module that is called like the model, from any thread, on the current stream.

	It also takes NumPy's and other libraries' arrays. Where there is no torch, it is a plain object that takes those.

	Args:
		path: An engine written by `export_engine`, with its manifest beside it. Any other is loaded unverified.
		device: The GPU to run on. The default is torch's current one.
		max_graphs: How many input shapes may have a CUDA graph at one time. With 0, every call is a plain launch.
		max_concurrency: How many threads' calls may run at once. Each takes its own working memory and graphs, which
			are made only when calls overlap.
		on_limit: What a call does when NMS hits a limit. "exact" does it again on a slower engine that has none. The
			others are "raise", "warn" and "ignore". Only the last lets a call return without waiting for the GPU.
		plugins: The plugin libraries that the engine was built with. A manifest is never allowed to load code.
	"""
	return _as_the_model(*open_engine(Path(path), device, max_graphs, max_concurrency, on_limit, plugins), on_limit)


def load_onnx(path: PathLike, *, on_limit: OnLimit = "exact") -> nn.Module:
	"""Loads an export as `load_engine` does, but on ONNX Runtime on the CPU. `path` is its ONNX file or its engine."""
	from ..runtime.onnx import open_export  # a machine that only runs engines need not load ONNX Runtime

	return _as_the_model(*open_export(Path(path), on_limit), on_limit)


def _as_the_model(module: ExportedModule, manifest: Manifest, on_limit: OnLimit) -> nn.Module:
	for family in FAMILIES:
		if family.judge_of(manifest.report):
			return family.finish(module, manifest, on_limit)
	return module
