"""The JSON file that describes an export. docs/files.md defines the format."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from .. import __version__
from ..backend.library import Environment
from ..backend.plan_header import is_whole_plan
from ..errors import ExportError, summarize
from ..provenance.redact import redacted
from ..spec.limits import Limits, limits_of
from ..spec.shapes import ShapeSpace, TensorSpec
from ..spec.state import StateSpec
from .files import Files, user_path
from .manifest_rules import contradictions, vector_mismatches
from .report import Report

FORMAT = 8
"""Each format adds fields, which have defaults. docs/files.md lists them."""
Status = Literal["verified", "built", "onnx"]
_REQUIRED_SINCE = {"checks": 1, "nms": 2, "detector": 3}
"""Keys of the report whose defaults would change what a loaded export does, and the first format that has each."""
_COPY_ALL = "Copy all the files of the export again, or export again."


@dataclass(frozen=True)
class Checksum:
	"""The size and the digest of one file of an export."""

	bytes: int
	sha256: str


@dataclass(frozen=True)
class Manifest:
	"""An export's interface, report and files. The annotations are the schema by which it is read."""

	status: Status
	space: ShapeSpace
	outputs: tuple[TensorSpec, ...]
	signature: dict[str, Any]
	"""The fields of a `Signature`."""
	result: dict[str, Any]
	"""The layout of the model's return value."""
	report: Report
	built_with: Environment | None = None
	capturable: bool = False
	"""Whether the engine's runs can be captured in a CUDA graph."""
	files: dict[str, Checksum] = field(default_factory=dict)
	written_by: str = __version__
	state: tuple[StateSpec, ...] = ()
	"""The inputs that the model changes."""
	checked_integers: tuple[str, ...] | None = None
	"""The int64 inputs that are more than indices or masks, and so must fit where TensorRT narrows them. None: all."""
	latency_profile: bool = False
	"""Whether the engine has one more profile than `space`, for the smallest size alone."""
	truncated: dict[str, str] = field(default_factory=dict)
	"""For each output that the graph poisons when NMS hits a limit, the further output that keeps its values.

	Only an export with these has an exact form."""

	@property
	def limits(self) -> Limits:
		"""The outputs that report a limit of NMS."""
		return limits_of(self.report.nms, self.report.detector)

	@property
	def engine_space(self) -> ShapeSpace:
		"""The shapes with all the profiles that the engine has."""
		return self.space.with_latency_profile() if self.latency_profile else self.space

	def write_with_checksums(self, files: Files) -> Manifest:
		"""Adds the size and checksum of each file to the manifest, writes it, and returns it."""
		found = {role: path for role, path in files.by_role().items() if path.exists()}
		manifest = replace(
			self, files={role: Checksum(path.stat().st_size, sha256(path)) for role, path in found.items()}
		)
		manifest.write(files)
		return manifest

	def write(self, files: Files) -> None:
		"""Writes the manifest in one step, without the code and the paths that the report quotes."""
		data = {"format": FORMAT, **asdict(self), "report": redacted(asdict(self.report))}
		partial = Path(f"{files.manifest}.{os.getpid()}.partial")
		try:
			partial.write_text(json.dumps(data, indent=1), encoding="utf-8")
			os.replace(partial, files.manifest)
		finally:
			partial.unlink(missing_ok=True)

	@classmethod
	def read(cls, files: Files) -> Manifest:
		"""Reads the manifest of `files`. Raises unless it is well formed and its parts fit together."""
		if files.marker.exists():
			from .staging import recover

			recover(files)
		if not files.manifest.is_file():
			if not files.main.is_file():
				raise ExportError(f"there is no file {files.main}.")
			problem = "is empty, and has" if files.main.stat().st_size == 0 else "has"
			raise ExportError(f"{files.main} {problem} no manifest {files.manifest.name} beside it.", remedy=_COPY_ALL)
		try:
			data = json.loads(files.manifest.read_bytes())
			if (version := _schema(_Versioned).validate_python(data).format) not in range(1, FORMAT + 1):
				raise ExportError(
					f"{files.manifest} has format {version}, and torch2trtkit {__version__} reads up to {FORMAT}.",
					remedy="Upgrade torch2trtkit.",
				)
			manifest: Manifest = _schema(cls).validate_python(data)
			problem = next(contradictions(manifest), "")
			if missing := [key for key, n in _REQUIRED_SINCE.items() if n <= version and key not in data["report"]]:
				problem = f"report.{missing[0]}: Field required"
			if version >= 6 and "state" not in data:
				problem = "state: Field required"
			if version >= 8 and "truncated" not in data:
				problem = "truncated: Field required"
			if unknown := manifest.files.keys() - Files(files.main, has_engine=True).by_role().keys():
				problem = f"`files` lists {sorted(unknown)}"
		except ValidationError as error:
			first = error.errors()[0]
			problem = f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}"
		except (OSError, ValueError, RecursionError) as error:
			problem = summarize(error)
		if problem:
			raise ExportError(f"{files.manifest} is not a readable manifest.", problem, remedy=_COPY_ALL)
		return manifest

	def check(self, files: Files, *roles: str) -> None:
		"""Raises unless the files of these roles are the ones that were exported."""
		for role in roles:
			if role not in self.files or role not in files.by_role():
				if role == "weights":  # only large models have this file
					continue
				raise ExportError(f"the export {files.main} has no {role}.", remedy="Make one with export_engine.")
			path = files.by_role()[role]
			wanted = self.files[role]
			if not path.is_file():
				problem = "is missing"
			elif (size := path.stat().st_size) == 0:
				problem = "is empty"
			elif size != wanted.bytes and role in ("engine", "exact") and is_whole_plan(path):
				problem = f"is another engine than the one that {files.manifest.name} describes"
			elif size < wanted.bytes:
				problem = f"is cut short: it has {size} of {wanted.bytes} bytes, or {files.manifest.name} is another's"
			elif sha256(path) != wanted.sha256:
				problem = f"is damaged, or is not the file that {files.manifest.name} describes"
			else:
				continue
			origin = f"built for: {self.built_with}" if self.built_with else None
			raise ExportError(f"{path} {problem}.", origin, remedy=_COPY_ALL)
		if "vectors" in roles:
			from .vectors import load_shapes

			if mismatch := next(vector_mismatches(self, load_shapes(files.vectors)), None):
				raise ExportError(f"{files.manifest} does not describe its test vectors: {mismatch}.", remedy=_COPY_ALL)


@dataclass
class _Versioned:
	format: int


_schema: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def has_manifest(files: Files) -> bool:
	"""Says whether an export wrote the JSON file beside `files.main`. Other tools put their own under that name."""
	try:
		return files.manifest.is_file() and b'"written_by"' in files.manifest.read_bytes()
	except OSError as error:
		raise ExportError(f"cannot read {files.manifest}: {error.strerror}.") from None


def export_of(path: Path) -> tuple[Files, Manifest] | None:
	"""Returns the export whose engine or ONNX file `path` is, if there is one."""
	path = user_path(path)
	for main in dict.fromkeys((path, path.with_suffix("") if path.suffix == ".onnx" else path)):
		if has_manifest(Files(main, has_engine=True)):
			manifest = Manifest.read(Files(main, has_engine=True))
			if path in (main, (files := Files(main, has_engine=manifest.built_with is not None)).onnx):
				return files, manifest
	return None


def find_export(path: Path) -> tuple[Files, Manifest]:
	"""Returns the files and the manifest of the export that `path` belongs to. Raises if there is none."""
	files = Files(path, has_engine=True)
	return export_of(path) or (files, Manifest.read(files))


def sha256(path: Path) -> str:
	"""Returns the SHA-256 digest of a file, in hexadecimal."""
	digest = hashlib.sha256()
	with path.open("rb") as file:
		while block := file.read(1 << 22):
			digest.update(block)
	return digest.hexdigest()
