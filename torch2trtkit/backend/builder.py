"""Parses an ONNX file and builds the engine. Runs in the worker."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ..errors import ExportError
from . import cuda, dla
from .library import Library
from .timing_cache import TimingCache
from .weak_typing import fp32_regions, pin_fp32, pin_half_products, relax_pins

Progress = Callable[[str, int, int], None]
"""Takes the name of a phase, its steps done and its steps in all."""

LESS_MEMORY = "Free some memory, lower the largest sizes in `dynamic_axes`, or change BuildOptions(workspace=...)."
NOT_BUILT = "could not build the engine."
_REWRITE = "Write that part of the model with other operators, or use a newer TensorRT."
_FIXED_SIZE = (
	"TensorRT 8 has few operators for a tensor whose size comes from the data. Take that size from an input's shape, "
	"as with total_length= for a packed sequence, or use a newer TensorRT."
)
_PLUGINS = "Name the plugin's library in BuildOptions(plugins=[...]), or write that line with other operators."
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|insufficient (memory|workspace)|bad_alloc", re.IGNORECASE)


class Parsed(NamedTuple):
	"""A TensorRT network, with the builder and the ONNX parser that must stay alive while it is used."""

	builder: Any
	network: Any
	parser: Any
	"""Owns the weights."""


def parse(library: Library, job: Mapping[str, Any]) -> Parsed:
	"""Parses `job["onnx"]` into a TensorRT network. Raises with the parser's errors if it cannot."""
	trt = library.trt
	log = library.log
	log.clear()
	builder = trt.Builder(library.logger)
	# Members are looked up by name: their numbers differ between versions.
	flag = "STRONGLY_TYPED" if job["strongly_typed"] else "EXPLICIT_BATCH"
	network = builder.create_network(1 << int(getattr(trt.NetworkDefinitionCreationFlag, flag)))
	parser = trt.OnnxParser(network, library.logger)
	path = job["onnx"]
	# On Windows, TensorRT opens a path in the system's code page.
	if not (parser.parse_from_file(path) if path.isascii() else parser.parse(Path(path).read_bytes(), path)):
		evidence = [str(parser.get_error(index)) for index in range(parser.num_errors)]
		evidence += [line for line in log.errors if re.search(r"While parsing node|Cuda Error", line) or not evidence]
		remedy = _PLUGINS if any("lugin not found" in line for line in evidence) else _REWRITE
		if any("MAX_DIMS" in line for line in evidence):
			remedy = "TensorRT takes at most 8 axes. Merge axes that stay together."
		raise ExportError(f"{library.environment().library} cannot parse the graph.", *_brief(evidence), remedy=remedy)
	return Parsed(builder, network, parser)


def build(library: Library, job: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
	"""Builds `job["onnx"]` and writes the engine to `job["engine"]`. Raises with TensorRT's errors if it cannot.

	The result has "notes" for the report, and "cannot_run", the reason if the engine cannot run on this machine.
	"""
	trt = library.trt
	log = library.log
	here = library.environment()
	notes: list[str] = []
	if here.gpu:
		cuda.activate(0)
	builder, network, _parser = parse(library, job)
	config = _configure(trt, builder, job, notes)
	if here.rtx and here.compute_capability == "7.5":  # Turing is left out of RTX's portable engines
		config.num_compute_capabilities = 1
		config.set_compute_capability(trt.ComputeCapability.SM75, 0)
	_add_profiles(builder, network, config, job["profiles"])
	if job["is_fp32"] is not None:
		pinned = pin_fp32(trt, network, config, job["is_fp32"])
		if job["has_boxes"]:
			selector = fp32_regions(trt, network, pinned, notes)  # TensorRT keeps no reference
			config.algorithm_selector = selector
		elif pinned and not job["int8_flag"]:
			pin_half_products(trt, network, pinned)
	if "dla" in job:
		notes.append(dla.place_layers(trt, network, config, *job["dla"]))
	cache = TimingCache(job["timing_cache"], config, log, notes) if job["timing_cache"] else None
	if hasattr(config, "progress_monitor"):
		config.progress_monitor = monitor = _monitor(trt, progress)  # noqa: F841  (TensorRT keeps no reference)

	log.clear()
	plan = builder.build_serialized_network(network, config)
	if plan is None and job["is_fp32"] is not None and not any(map(_OUT_OF_MEMORY.search, log.errors)):
		complaint = next(iter(log.errors), "no reason given")[:300]
		notes.append(f"some layer could not be held to the graph's types, so TensorRT chose its own: {complaint}")
		relax_pins(trt, config)
		log.clear()
		plan = builder.build_serialized_network(network, config)
	if plan is None or not plan.nbytes:
		evidence = [*log.errors, *log.skipped] or log.warnings[-3:] or ["It returned no engine and logged no reason."]
		if any(map(_OUT_OF_MEMORY.search, evidence)):
			raise ExportError(f"{here.library} ran out of memory.", *_brief(evidence), remedy=LESS_MEMORY)
		remedy = _FIXED_SIZE if any("data-dependent shape" in line for line in evidence) else _REWRITE
		if "dla" in job and not job["dla"][1]:
			remedy = dla.NEEDS_FALLBACK
		raise ExportError(f"{here.library} {NOT_BUILT}", *_brief(evidence), remedy=remedy)
	broken = [warning for warning in log.warnings if "not self-consistent" in warning]
	if broken:  # TensorRT only warns, and returns an engine that fails at those shapes
		raise ExportError(
			"the graph's shapes do not work out over the whole of a profile.",
			*_brief(broken),
			remedy="Narrow `dynamic_axes`, or tie the axes that must be equal.",
		)
	Path(job["engine"]).write_bytes(plan)
	if cache:
		cache.save(builder.create_builder_config())
	return {"notes": notes, "cannot_run": here.conflict(here) or library.rejection(memoryview(plan), here)}


def _brief(messages: list[str]) -> list[str]:
	return [message[:800] for message in dict.fromkeys(messages)][:6]


def _configure(trt: Any, builder: Any, job: Mapping[str, Any], notes: list[str]) -> Any:
	config = builder.create_builder_config()
	if job["workspace"] is not None:
		config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, job["workspace"])
	if job["optimization_level"] is not None:
		if hasattr(config, "builder_optimization_level"):
			config.builder_optimization_level = job["optimization_level"]
		else:
			notes.append("this TensorRT has no optimization levels, so `optimization_level` had no effect")
	if job["refittable"]:
		config.set_flag(trt.BuilderFlag.REFIT)
	if job["int8_flag"]:
		config.set_flag(trt.BuilderFlag.INT8)
	if job["strongly_typed"]:  # these name a fused layer's ONNX nodes only in its details, which `bench` reads
		config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
	dynamic_regions = getattr(getattr(trt, "PreviewFeature", None), "FASTER_DYNAMIC_SHAPES_0805", None)
	if dynamic_regions is not None and not job["has_boxes"] and _has_two_dynamic_axes(job["profiles"]):
		# Without it, a fused region of 8.5 runs at the largest shapes and can merge two dynamic axes wrongly.
		# With it, attention is not fused. From 8.6 it is always on.
		config.set_preview_feature(dynamic_regions, True)
	if not job["tf32"]:
		config.clear_flag(trt.BuilderFlag.TF32)
	if hasattr(getattr(trt, "TacticSource", None), "CUDNN"):
		# As from TensorRT 10: the engine then needs no cuDNN, whose version would have to suit torch as well.
		sources = config.get_tactic_sources()
		if sources & (1 << int(trt.TacticSource.CUDNN)):
			config.set_tactic_sources(sources & ~(1 << int(trt.TacticSource.CUDNN)))
	return config


def _has_two_dynamic_axes(profiles: list[dict[str, Any]]) -> bool:
	corners = (shapes for profile in profiles for shapes in profile.values())
	return any(sum(low != high for low, high in zip(least, most)) > 1 for least, _, most in corners)


def _add_profiles(builder: Any, network: Any, config: Any, profiles: list[dict[str, Any]]) -> None:
	"""Adds the optimization profiles to `config`.

	A static network gets one too: TensorRT 8 asks for it when a shape depends on the data.
	"""
	inputs = [network.get_input(index) for index in range(network.num_inputs)]
	for tensor in inputs:
		if tensor.is_shape_tensor:
			raise ExportError(
				f"the values of {tensor.name} set the size of a tensor, and an engine needs a range for every size.",
				remedy="Take that size from an input's shape, or pass it as a Python number.",
			)
	for shapes in profiles:
		profile = builder.create_optimization_profile()
		for tensor in inputs:
			if -1 in tuple(tensor.shape):
				profile.set_shape(tensor.name, *shapes[tensor.name])
		config.add_optimization_profile(profile)


def _monitor(trt: Any, progress: Progress) -> Any:
	"""Returns a progress monitor that reports the outermost phase that has several steps.

	The phases within it come and go too fast to read.
	"""
	phases: dict[str, int] = {}

	def shown() -> str | None:
		return next((name for name, steps in phases.items() if steps > 1), None)

	class Monitor(trt.IProgressMonitor):
		def phase_start(self, name: str, parent: str | None, steps: int) -> None:
			phases[name] = steps
			if name == shown():
				progress(name, 0, steps)

		def step_complete(self, name: str, step: int) -> bool:
			if name == shown():
				progress(name, step + 1, phases[name])
			return True

		def phase_finish(self, name: str) -> None:
			phases.pop(name, None)

	return Monitor()
