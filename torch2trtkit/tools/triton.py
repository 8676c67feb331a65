"""Writes an export into a Triton model repository."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..artifact.files import Files
from ..artifact.manifest import Manifest, find_export
from ..artifact.staging import scratch_folder
from ..artifact.vectors import Case, load_shapes
from ..errors import ExportError
from ..foreign.interface import declared_shape
from ..foreign.read import read_onnx
from ..graph.onnx_file import save_onnx
from ..passes.nms.exact import exact_form
from ..runtime.integers import can_overflow
from ..spec import targets
from ..spec.precisions import FORMATS
from ..spec.shapes import HELD_AS, OVERFLOW, TensorSpec
from ..spec.state import StateSpec
from .batching import batch_limit, unpoisoned


def write_repository(path: Path, repository: Path, name: str | None, version: int, delay: int) -> dict[str, Any]:
	"""Adds the export at `path` to a Triton model repository, and returns its folder, batch limit and notes.

	Nothing is replaced: another version is added only under the same configuration. `delay` is the dynamic batcher's
	queue delay, in microseconds.
	"""
	files, manifest = find_export(path)
	name = name or files.main.stem
	if not name.isprintable() or name.startswith(".") or set(name) & set("/\\:"):
		raise ExportError(f"{name!r} cannot be the name of a model's folder.", remedy="Give another with --name.")
	if version < 1 or delay < 0:
		raise ExportError("--version must be 1 or more, and --max-queue-delay 0 or more.")
	_require_servable(files, manifest)
	cases = load_shapes(files.vectors) if "vectors" in manifest.files else []
	carried = [spec for spec in manifest.state if spec.kind == "attribute"]
	limit, why_not = (0, "the model has state") if carried else batch_limit(files, manifest, cases)
	config = _config(name, manifest, _outputs(files, manifest, cases), limit, delay)
	_write(
		files,
		bool(manifest.truncated),
		repository / name,
		version,
		{"config.pbtxt": config.encode(), **_initial_files(manifest)},
	)
	notes = [f"requests are not batched, as {why_not}"] if why_not else []
	return {
		"model": str(repository / name),
		"version": version,
		"max_batch_size": limit,
		"notes": notes + _notes(manifest),
	}


def _require_servable(files: Files, manifest: Manifest) -> None:
	manifest.check(files, *manifest.files)
	report = manifest.report
	if report.failures:
		raise report.error(f"{files.main} failed its verification.", remedy="Export again.")
	if manifest.limits and not manifest.truncated:
		raise ExportError(f"{files.main} is an older export, whose NMS has no exact form.", remedy="Export it again.")
	if can_overflow(manifest):
		raise ExportError(
			f"only the output {OVERFLOW.name} tells when the integers of {files.main} wrap, and Triton ignores it.",
			remedy="Build with TensorRT 10 or later, which has int64, or serve the ONNX file from export_onnx.",
		)
	if not files.has_engine and (
		not FORMATS[report.precision].runs_on_the_cpu or any(s.form == "plugin" for s in report.nms)
	):
		raise ExportError(
			f"only TensorRT runs the graph of {files.main} as it is meant.",
			remedy="Build it with `torch2trtkit build`, and give the engine.",
		)


def _outputs(files: Files, manifest: Manifest, cases: Sequence[Case]) -> Sequence[TensorSpec]:
	"""Returns the outputs as the configuration must state them.

	Triton refuses -1 for a size that TensorRT knows, so a size is fixed wherever it cannot change.
	"""
	if not cases:
		return manifest.outputs
	specs = []
	for spec, value in zip(manifest.outputs, unpoisoned(files, manifest).graph.outputs, strict=True):
		seen = [set(sizes) for sizes in zip(*(case.expected[spec.name].shape for case in cases))]
		stated = declared_shape(value) or [None] * len(seen)
		fixed = [len(sizes) == 1 and (manifest.capturable or isinstance(s, int)) for sizes, s in zip(seen, stated)]
		specs.append(TensorSpec(spec.name, spec.dtype, tuple(min(s) if f else None for s, f in zip(seen, fixed))))
	return specs


def _quoted(text: str) -> str:
	plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in text.encode())
	return f'"{"".join(plain)}"'


def _config(name: str, manifest: Manifest, outputs: Sequence[TensorSpec], limit: int, delay: int) -> str:
	built = manifest.built_with
	state = _state(manifest)
	hidden = {name for spec, _ in state for name in (spec.input, spec.output)}
	platform = "tensorrt_plan" if built else "onnxruntime_onnx"
	lines = [f"name: {_quoted(name)}", f'platform: "{platform}"', f"max_batch_size: {limit}"]
	for role, specs in (("input", manifest.space.inputs), ("output", outputs)):
		for spec in specs:
			if not spec.shape:
				raise ExportError(
					f"{spec.name} has no axes, and Triton takes no scalars.", remedy="Give it one of size 1."
				)
			if spec.name in hidden:
				continue
			sizes = [size if isinstance(size, int) else -1 for size in spec.shape[bool(limit) :]]
			dims = f"dims: {sizes}" if sizes else "dims: [1] reshape { shape: [] }"
			lines.append(f"{role} {{ name: {_quoted(spec.name)} data_type: {_type(manifest, spec)} {dims} }}")
	if built:  # with no list, Triton uses only the first profile
		numbers = ", ".join(f'"{number}"' for number in range(len(manifest.engine_space.profiles)))
		lines.append(
			f"instance_group {{ count: 1 kind: KIND_GPU{f' profile: [{numbers}]' if manifest.space.axes else ''} }}"
		)
	if limit > 1:
		lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {delay} }}")
	if state:
		lines += ["sequence_batching {", "  direct { }", *_state_lines(manifest), "}"]
	return "\n".join(lines) + "\n"


def _held_as(manifest: Manifest, spec: TensorSpec) -> str:
	"""Returns the dtype in which the engine or the ONNX file has a tensor."""
	if manifest.built_with:
		target = targets.find(manifest.built_with.target)
		if spec.dtype == "int64" and not target.int64:
			return "int32"
		if spec.dtype == "float16" and manifest.truncated and not target.strongly_typed:
			return "float32"  # see `build_exact_plan`
	return HELD_AS.get(spec.dtype, spec.dtype)


def _type(manifest: Manifest, spec: TensorSpec) -> str:
	return f"TYPE_{_held_as(manifest, spec).upper().replace('FLOAT', 'FP')}"


def _state(manifest: Manifest) -> list[tuple[StateSpec, TensorSpec]]:
	"""Returns the tensors that the server keeps for each sequence of requests."""
	inputs = {spec.name: spec for spec in manifest.space.inputs}
	return [(spec, inputs[spec.input]) for spec in manifest.state if spec.kind == "attribute"]


def _state_lines(manifest: Manifest) -> Iterator[str]:
	for number, (spec, tensor) in enumerate(_state(manifest)):
		form = f"data_type: {_type(manifest, tensor)} dims: {list(tensor.shape)}"
		data = "zero_data: true" if spec.initial is None else f'data_file: "state{number}"'
		names = f"input_name: {_quoted(spec.input)} output_name: {_quoted(spec.output)}"
		yield f'  state {{ {names} {form} initial_state {{ name: "at export" {form} {data} }} }}'


def _initial_files(manifest: Manifest) -> dict[str, bytes]:
	return {
		f"initial_state/state{number}": spec.initial_value(tensor).astype(_held_as(manifest, tensor)).tobytes()
		for number, (spec, tensor) in enumerate(_state(manifest))
		if spec.initial is not None
	}


def _notes(manifest: Manifest) -> list[str]:
	built = manifest.built_with
	space = manifest.space
	notes = []
	if built and built.rtx:
		notes.append("Triton is not known to load TensorRT-RTX engines; build with the TensorRT of the server")
	elif built:
		notes.append(f"the server needs {built.library} and a GPU of compute capability {built.compute_capability}")
	if manifest.status == "built":
		notes.append("the engine has never been run; check it on the server's GPU with `torch2trtkit verify`")
	notes += [
		f"Triton does not check that {space.describe(axis)} is a multiple of {stride}"
		for axis, stride in space.multiples.items()
		if stride > 1
	]
	if _state(manifest):
		notes.append("the server keeps the model's state for each sequence, so a client must send a sequence ID")
	notes += [
		f"the model changes its argument {spec.input}, whose new value a client gets as the output {spec.output}"
		for spec in manifest.state
		if spec.kind != "attribute"
	]
	if manifest.truncated:
		notes.append("detections are padded; this is the slower, exact form, whose NMS has no limits")
	return notes


def _write(files: Files, exact: bool, model: Path, version: int, shared: Mapping[str, bytes]) -> None:
	"""Writes one version of the model. `shared` holds the files that all its versions have in common.

	With `exact`, it is the form whose NMS has no limits.
	"""
	final = model / str(version)
	try:
		if final.exists():
			raise ExportError(f"{final} exists.", remedy="Give another --version or --name, or delete it.")
		for name, content in shared.items():
			if (stored := model / name).exists() and stored.read_bytes() != content:
				raise ExportError(f"{stored} exists, and differs.", remedy="Give another --name, or delete that file.")
		model.parent.mkdir(parents=True, exist_ok=True)
		with scratch_folder(model.parent) as scratch:  # a server that polls sees the whole or nothing
			(new := scratch / "model" / final.name).mkdir(parents=True)
			if files.has_engine:
				shutil.copyfile(files.exact if exact else files.main, new / "model.plan")
			elif exact:
				file = new / "model.onnx" / "model.onnx" if files.weights.exists() else new / "model.onnx"
				file.parent.mkdir(exist_ok=True)
				save_onnx(exact_form(read_onnx(files.onnx).model), Files(file, has_engine=False))
			elif files.weights.exists():
				(new / "model.onnx").mkdir()
				shutil.copyfile(files.onnx, new / "model.onnx" / "model.onnx")
				shutil.copyfile(files.weights, new / "model.onnx" / files.weights.name)
			else:
				shutil.copyfile(files.onnx, new / "model.onnx")
			for name, content in shared.items():
				(new.parent / name).parent.mkdir(exist_ok=True)
				(new.parent / name).write_bytes(content)
			if not model.exists():
				os.rename(new.parent, model)
			else:
				for name in shared:
					(model / name).parent.mkdir(exist_ok=True)
					os.replace(new.parent / name, model / name)
				os.rename(new, final)
	except OSError as error:
		raise ExportError(
			f"could not write {model}: {error}.", remedy="Check its permissions and free space."
		) from error
