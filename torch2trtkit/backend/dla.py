"""Builds and loads engines for the DLA of a Jetson. None of this has run on one."""

from __future__ import annotations

import os
from typing import Any

from ..errors import ExportError

NEEDS_FALLBACK = "Casts and float32 layers need the GPU. Add --allowGPUFallback, or BuildOptions(gpu_fallback=True)."
_CORE = "TORCH2TRTKIT_DLA_CORE"


def place_layers(trt: Any, network: Any, config: Any, core: int, fallback: bool) -> str:
	"""Has `config` put the layers on a DLA core, and returns a note for the report."""
	config.default_device_type = trt.DeviceType.DLA
	config.DLA_core = core
	if fallback:
		config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
	fits = [config.can_run_on_DLA(network.get_layer(index)) for index in range(network.num_layers)]
	if not any(fits):
		raise ExportError("no layer of the graph can run on the DLA.", remedy="Build for the GPU.")
	return f"{sum(fits)} of {len(fits)} layers fit the DLA; {_CORE} names the core to load it on"


def choose_core(runtime: Any) -> None:
	"""Sets the DLA core that a TensorRT runtime loads plans on, if not its own 0. A plan does not store its core."""
	if core := os.environ.get(_CORE):
		if core not in map(str, range(runtime.num_DLA_cores)):
			raise ExportError(f"{_CORE} is {core!r}, but this machine has {runtime.num_DLA_cores} DLA cores, from 0.")
		runtime.DLA_core = int(core)
