"""Measures any engine, and names its layers after the model's modules where an export's files lie beside it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..artifact.file_kinds import head_of
from ..artifact.files import Files
from ..artifact.manifest import Manifest, has_manifest
from ..artifact.report import table
from ..artifact.vectors import Arrays, load_cases
from ..backend import client
from ..backend.library import CLASSIC, INSTALL, RTX, Environment
from ..backend.options import BuildOptions
from ..errors import ExportError
from ..provenance import source
from ..spec.shapes import Shapes, ShapeSpace

FORMAT = 1
"""The version of the JSON output, which docs/cli.md describes."""


def bench(path: Path, shapes: Shapes, seconds: float, options: BuildOptions) -> dict[str, Any]:
	"""Measures the engine at `path` for about `seconds`, and returns what `torch2trtkit bench --json` prints.

	An input that `shapes` leaves out gets the opt shape of a profile, or follows the axes that it is tied to.
	"""
	files = Files(path, has_engine=True)
	head_of(path, "an engine")
	manifest = Manifest.read(files) if has_manifest(files) else None
	if manifest is None:
		built, result = _bare(path, shapes, seconds, options)
	else:
		manifest.check(files, "engine")
		assert manifest.built_with is not None
		built = manifest.built_with
		shapes = _complete(manifest.space, shapes)
		profile = manifest.engine_space.locate(shapes, "Change --shapes.")[0]
		real = (profile, _real_inputs(files, manifest, shapes)) if files.vectors.exists() else None
		result = client.time(path, built, real or shapes, manifest.capturable, options, seconds=seconds, layers=True)
	origins = _modules(files.onnx) if manifest and files.onnx.exists() else {}
	layers = [
		{"name": layer["name"], "ms": layer["ms"], "modules": _named(origins, f"{layer['name']} {layer['origin']}")}
		for layer in sorted(result["layers"], key=lambda layer: -layer["ms"])
	]
	gpu = client.probe(built.package, options).gpu
	return {"format": FORMAT, "engine": str(path), "tensorrt": built.library, "gpu": gpu, **result, "layers": layers}


def _bare(path: Path, shapes: Shapes, seconds: float, options: BuildOptions) -> tuple[Environment, dict[str, Any]]:
	"""Times an engine that has no manifest. It does not say who built it, so each installed TensorRT is tried."""
	absent = []
	refusals = []
	for package in (CLASSIC, RTX):
		if isinstance(here := client.find(package, options), ExportError):
			absent.append(here.what)
			continue
		try:
			if here.gpu is None:
				raise ExportError(f"{path} cannot run here: there is no NVIDIA GPU.")
			return here, client.time(path, here, shapes, True, options, seconds=seconds, layers=True)
		except ExportError as error:
			refusals.append(error)
	raise refusals[0] if refusals else ExportError("there is no TensorRT here.", *absent, remedy=INSTALL)


def _complete(space: ShapeSpace, given: Shapes) -> Shapes:
	"""Returns the shapes of all inputs. Those not given follow their tied axes, or else the first profile's `opt`."""
	sizes = space.corner(0, "opt")
	specs = {spec.name: spec for spec in space.inputs}
	for name, shape in given.items():
		if name not in specs:
			raise ExportError(f"the engine has no input {name!r}.", remedy=f"Its inputs are: {', '.join(specs)}.")
		sizes |= {axis: size for axis, size in zip(specs[name].shape, shape) if isinstance(axis, str)}
	return {**space.shapes(sizes), **given}


def _real_inputs(files: Files, manifest: Manifest, shapes: Shapes) -> Arrays:
	"""Returns the largest test input that fits, repeated to size. Its indices and lengths stay valid that way."""
	manifest.check(files, "vectors")
	cases = [case.inputs for case in load_cases(files.vectors)]
	fitting = [c for c in cases if all(np.less_equal(c[name].shape, shape).all() for name, shape in shapes.items())]
	inputs = max(fitting or cases, key=lambda arrays: sum(array.size for array in arrays.values()))
	return {
		name: array[np.ix_(*(np.arange(size) % had for size, had in zip(shapes[name], array.shape)))]
		for name, array in inputs.items()
	}


def _modules(onnx: Path) -> dict[str, str]:
	import onnx_ir as ir

	graph = ir.load(onnx, format="protobuf").graph
	return {node.name: source.modules_of(node)[-1] for node in graph.all_nodes() if node.name}


def _named(origins: Mapping[str, str], text: str) -> list[str]:
	return list(dict.fromkeys(origins[word] for word in re.findall(r"\w+", text) if origins.get(word)))


def as_table(result: Mapping[str, Any], layers: int) -> str:
	"""Formats the result of `bench` as a table, with that many of the slowest `layers`."""
	launch = "in a CUDA graph" if result["cuda_graph"] else "by plain launches"
	batch = (*next(iter(result["shapes"].values()), ()), 1)[0]
	rate = result["runs_per_second"]
	memory = {name: f"{size / 2**20:,.0f} MiB" for name, size in result["memory_bytes"].items()}
	rows = [
		("engine", result["engine"]),
		("on", f"{result['tensorrt']}, {result['gpu']}"),
		("inputs", ", ".join(f"{name} {shape}" for name, shape in result["shapes"].items())),
		("latency", ", ".join(f"{name} {ms:.3f} ms" for name, ms in result["latency_ms"].items())),
		("runs", f"{result['runs']}, {launch}"),
		("throughput", f"{rate:,.1f} runs/s" + (f", {rate * batch:,.0f} items/s along axis 0" if batch > 1 else "")),
		("GPU memory", f"{memory['total']}, of which {memory['scratch']} is scratch"),
	]
	total = sum(layer["ms"] for layer in result["layers"]) or 1
	for layer in result["layers"][:layers]:
		rows.append(
			("layer", f"{layer['ms']:.4f} ms  {layer['ms'] / total:4.0%}  {_label(layer['modules'], layer['name'])}")
		)
	return table(rows)


def _label(modules: Sequence[str], name: str) -> str:
	if len(modules) > 3:
		return f"{modules[0]} ... {modules[-1]} ({len(modules)} modules)"
	return ", ".join(modules) or "".join(filter(str.isprintable, name))[:90]
