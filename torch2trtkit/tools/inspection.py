"""Describes an engine or an ONNX file, and says whether it will load. Needs no GPU."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..artifact.file_kinds import AGAIN, ENGINE, head_of, kind_by_name
from ..artifact.files import Files
from ..artifact.manifest import Manifest, export_of
from ..artifact.report import table
from ..backend import client
from ..backend.library import CLASSIC, RTX, RTX_GPUS, Environment
from ..backend.options import BuildOptions
from ..backend.plan_header import PlanHeader, read_header
from ..backend.process import Unreachable
from ..errors import ExportError
from ..spec import targets

_SHOWN = ("origin", "built_for", "status", "precision", "opset", "ir_version")


def inspect_file(path: Path, options: BuildOptions) -> dict[str, Any]:
	"""Describes an engine or an ONNX file, and says whether it will load here. docs/cli.md lists the keys."""
	head_of(path, "an engine or an ONNX file")
	export = export_of(path)
	header = read_header(path)
	if header or (export and export[0].engine == path):
		found = _engine(path, export, header, options)
	elif kind_by_name(path) == ENGINE:
		raise ExportError(f"{path} is not a TensorRT engine.")
	else:
		found = _onnx(path, export, options)
	empty = dict.fromkeys(("inputs", "outputs", "profiles", "status", "precision"))
	return {"path": str(path), "bytes": path.stat().st_size, **empty, **found, "loads": not found["problems"]}


def _stored(manifest: Manifest) -> dict[str, Any]:
	space = manifest.engine_space
	report = manifest.report
	return {
		"inputs": list(map(asdict, space.inputs)),
		"outputs": list(map(asdict, manifest.outputs)),
		"profiles": space.corners(),
		"status": "failed" if report.failures else manifest.status,
		"precision": report.precision,
		"origin": f"torch2trtkit {manifest.written_by} for {report.target}, from {report.source or 'a PyTorch model'}",
	}


def _probe(package: str, options: BuildOptions) -> Environment | str:
	here = client.find(package, options)
	return here.what if isinstance(here, ExportError) else here


def _engine(
	path: Path, export: tuple[Files, Manifest] | None, header: PlanHeader | None, options: BuildOptions
) -> dict[str, Any]:
	if export and (built := export[1].built_with):
		export[1].check(export[0], "engine")
		here = _probe(built.package, options)
		problem = here if isinstance(here, str) else built.conflict(here) or _unsupported(here)
		problems = [problem, "it failed its verification" if export[1].report.failures else None]
		about = {"built_for": str(built), "here": str(here), "problems": list(filter(None, problems))}
		return {"kind": "engine", **_stored(export[1]), **about}
	assert header is not None
	if header.size and path.stat().st_size - header.offset < header.size:
		raise ExportError(f"{path} is cut short: it has {path.stat().st_size} of {header.size} bytes.", remedy=AGAIN)
	here = _probe(RTX if header.rtx else CLASSIC, options)
	library = f"{'TensorRT-RTX' if header.rtx else 'TensorRT'} {header.version or 'of an unstated version'}"
	found = {"kind": "engine", "origin": "another builder, or its manifest is missing", "built_for": library}
	if header.offset:
		found["origin"] = f"Ultralytics, whose {header.offset} bytes of metadata come before the plan"
	if isinstance(here, str):
		problem = here
	elif header.version and header.version.split(".")[:3] != here.version.split(".")[:3]:
		problem = "it was built by another TensorRT version"
	elif not (problem := here.conflict(here) or _unsupported(here)):
		try:
			found |= client.describe(path, here, options)
		except Unreachable:
			raise
		except ExportError as error:
			problem = " ".join([error.what, *error.evidence[:1]])
	return {**found, "here": str(here), "problems": [problem] if problem else []}


def _unsupported(here: Environment) -> str | None:
	known = not here.rtx or here.compute_capability in RTX_GPUS
	return None if known else f"TensorRT-RTX does not support the {here.gpu}"


def _onnx(path: Path, export: tuple[Files, Manifest] | None, options: BuildOptions) -> dict[str, Any]:
	import onnx

	from ..foreign.interface import declared_shape, true_inputs
	from ..foreign.read import read_onnx

	file = read_onnx(path)
	graph = file.model.graph
	opset = file.model.opset_imports.get("", 0)
	found: dict[str, Any] = {"kind": "onnx", "origin": file.writer, "opset": opset, "ir_version": file.model.ir_version}
	for role, values in (("inputs", true_inputs(graph)), ("outputs", graph.outputs)):
		found[role] = [
			{"name": v.name, "dtype": v.dtype.numpy().name if v.dtype else None, "shape": declared_shape(v)}
			for v in values
		]
	if export:
		export[1].check(export[0], "onnx", "weights")
		found |= {key: value for key, value in _stored(export[1]).items() if key not in ("outputs", "status")}
	probes = [_probe(package, options) for package in (CLASSIC, RTX)]
	usable = [here for here in probes if isinstance(here, Environment)]
	if not usable:
		return {**found, "here": "no TensorRT", "problems": list(map(str, probes))}
	here = next((here for here in usable if here.gpu or here.rtx), usable[0])
	target = targets.installed(here.target, here.version)
	nodes = list(graph.all_nodes())
	lacking = {
		node.op_type
		for node in nodes
		if node.op_identifier() not in file.model.functions
		and not (node.op_type.endswith("_TRT") and target.nms_plugin)
		and (node.domain or node.op_type in target.missing or not onnx.defs.has(node.op_type))
	}
	problems = [f"{target} lacks {', '.join(sorted(lacking))}"] if lacking else []
	if opset > target.max_opset:
		problems.append(f"{target} reads up to opset {target.max_opset}; `torch2trtkit build` converts it")
	return {**found, "here": str(here), "problems": problems}


def as_table(found: Mapping[str, Any]) -> str:
	"""Formats the result of `inspect_file` as a table."""

	def listed(shape: Any) -> str:
		return "of any rank" if shape is None else f"[{', '.join('?' if s is None else str(s) for s in shape)}]"

	rows = [(found["kind"], f"{found['path']}, {found['bytes']:,} bytes")]
	rows += [(key.replace("_", " "), str(found[key])) for key in _SHOWN if found.get(key) is not None]
	for role in ("input", "output"):
		rows += [(role, f"{t['name']}  {t['dtype']} {listed(t['shape'])}") for t in found[f"{role}s"] or ()]
	if found["inputs"] is None:
		rows.append(("tensors", "only a manifest, or a GPU that loads the engine, can tell them"))
	for number, profile in enumerate(found["profiles"] or ()):
		rows += [
			(f"profile {number}", f"{name}  min {listed(low)}, opt {listed(usual)}, max {listed(high)}")
			for name, (low, usual, high) in profile.items()
		]
	yes = "yes" if found["kind"] == "engine" else "its opset and operators are supported"
	return table(
		[*rows, ("here", found["here"]), ("loads", yes if found["loads"] else "no: " + "; ".join(found["problems"]))]
	)
