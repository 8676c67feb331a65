"""Builds and loads engines for the DLA of a Jetson. None of this has run on one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from copy import copy
from types import SimpleNamespace
from typing import Any

from ..errors import ExportError
from .builder import NOT_BUILT, Progress
from .builder import build as build_engine
from .library import Library

_CORE = "TORCH2TRTKIT_DLA_CORE"


def build(library: Library, job: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
	"""Runs `builder.build` with a TensorRT builder that places the layers on the DLA core of `job["dla"]`."""
	trt = library.trt
	core, fallback = job["dla"]
	fits: list[bool] = []

	class Builder(trt.Builder):  # type: ignore[name-defined]
		def build_serialized_network(self, network: Any, config: Any) -> Any:
			config.default_device_type = trt.DeviceType.DLA
			config.DLA_core = core
			if fallback:
				config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
			fits[:] = [config.can_run_on_DLA(network.get_layer(index)) for index in range(network.num_layers)]
			if not any(fits):
				raise ExportError("no layer of the graph can run on the DLA.", remedy="Build for the GPU.")
			return super().build_serialized_network(network, config)

	library = copy(library)
	library.trt = SimpleNamespace(**{**vars(trt), "Builder": Builder})
	try:
		result = build_engine(library, job, progress)
	except ExportError as error:
		if fallback or not error.what.endswith(NOT_BUILT):
			raise
		remedy = "Casts and float32 layers need the GPU. Add --allowGPUFallback, or BuildOptions(gpu_fallback=True)."
		raise ExportError("the engine cannot be built for the DLA alone.", *error.evidence, remedy=remedy) from None
	result["notes"].append(f"{sum(fits)} of {len(fits)} layers fit the DLA; {_CORE} names the core to load it on")
	return result


def choose_core(runtime: Any) -> None:
	"""Sets the DLA core that a TensorRT runtime loads plans on, if there is one. A plan does not store its core."""
	if cores := [str(core) for core in range(runtime.num_DLA_cores)]:
		if (core := os.environ.get(_CORE) or "0") not in cores:
			raise ExportError(f"{_CORE} is {core!r}, but the DLA's cores are {', '.join(cores)}.")
		runtime.DLA_core = int(core)
