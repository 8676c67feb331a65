"""The JSON file that describes an export. docs/files.md defines the format."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from . import __version__
from .backend.library import Environment
from .errors import ExportError, summarize
from .files import Files
from .plan_header import is_whole_plan
from .report import Report
from .shapes import ShapeSpace, TensorSpec

FORMAT = 5
"""Each format adds fields to the report, which have defaults. docs/files.md lists them."""
Status = Literal["verified", "built", "onnx"]
_COPY_ALL = "Copy all the files of the export again, or export again."


@dataclass
class Manifest:
    status: Status
    space: ShapeSpace
    outputs: tuple[TensorSpec, ...]
    signature: dict[str, Any]
    """The fields of a `Signature`, kept as JSON because that class needs torch."""
    result: dict[str, Any]
    """The layout of the model's return value."""
    report: Report
    built_with: Environment | None = None
    capturable: bool = False
    """Whether the engine's runs can be captured in a CUDA graph."""
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    written_by: str = __version__

    def seal(self, files: Files) -> None:
        """Records the size and checksum of each file, and writes the manifest."""
        self.files = {
            role: {"bytes": path.stat().st_size, "sha256": sha256(path)}
            for role, path in files.by_role().items()
            if path.exists()
        }
        self.write(files)

    def write(self, files: Files) -> None:
        partial = Path(f"{files.manifest}.{os.getpid()}.partial")
        try:
            partial.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1), encoding="utf-8")
            os.replace(partial, files.manifest)
        finally:
            partial.unlink(missing_ok=True)

    @classmethod
    def read(cls, files: Files) -> Manifest:
        if files.marker.exists():
            from .staging import recover

            recover(files)
        if not files.manifest.is_file():
            if not files.main.is_file():
                raise ExportError(f"there is no file {files.main}.")
            problem = "is empty, and has" if files.main.stat().st_size == 0 else "has"
            raise ExportError(f"{files.main} {problem} no manifest {files.manifest.name} beside it.", remedy=_COPY_ALL)
        try:
            data = json.loads(files.manifest.read_text(encoding="utf-8"))
            if (version := data.pop("format")) not in range(1, FORMAT + 1):
                raise ExportError(
                    f"{files.manifest} has format {version}, and torch2trtkit {__version__} reads up to {FORMAT}.",
                    remedy="Upgrade torch2trtkit.",
                )
            data["space"] = ShapeSpace.from_json(data["space"])
            data["outputs"] = tuple(map(TensorSpec.from_json, data["outputs"]))
            data["report"] = Report.from_json(data["report"])
            data["built_with"] = data["built_with"] and Environment(**data["built_with"])
            return cls(**data)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ExportError(
                f"{files.manifest} is not a readable manifest.", summarize(error), remedy=_COPY_ALL
            ) from None

    def check(self, files: Files, *roles: str) -> None:
        """Raises unless the files of these roles are the ones that were exported."""
        for role in roles:
            if role not in self.files:
                if role == "weights":  # only large models have this file
                    continue
                raise ExportError(f"the export {files.main} has no {role}.", remedy="Make one with export_engine.")
            path, wanted = files.by_role()[role], self.files[role]
            if not path.is_file():
                problem = "is missing"
            elif (size := path.stat().st_size) == 0:
                problem = "is empty"
            elif size != wanted["bytes"] and role == "engine" and is_whole_plan(path):
                problem = f"is another engine than the one that {files.manifest.name} describes"
            elif size < wanted["bytes"]:
                problem = (
                    f"is cut short: it has {size} of {wanted['bytes']} bytes, or {files.manifest.name} is another's"
                )
            elif sha256(path) != wanted["sha256"]:
                problem = f"is damaged, or is not the file that {files.manifest.name} describes"
            else:
                continue
            origin = f"built for: {self.built_with}" if self.built_with else None
            raise ExportError(f"{path} {problem}.", origin, remedy=_COPY_ALL)


def has_manifest(files: Files) -> bool:
    """Other tools put a JSON file of their own beside an engine or an ONNX file, under the same name."""
    return files.manifest.is_file() and b'"written_by"' in files.manifest.read_bytes()


def export_of(path: Path) -> tuple[Files, Manifest] | None:
    """The export whose engine or ONNX file `path` is."""
    for main in dict.fromkeys((path, path.with_suffix("") if path.suffix == ".onnx" else path)):
        if has_manifest(Files(main, has_engine=True)):
            manifest = Manifest.read(Files(main, has_engine=True))
            if path in (main, (files := Files(main, has_engine=manifest.built_with is not None)).onnx):
                return files, manifest
    return None


def find_export(path: Path) -> tuple[Files, Manifest]:
    files = Files(path, has_engine=True)
    return export_of(path) or (files, Manifest.read(files))


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()
