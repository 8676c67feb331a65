"""Decides which existing files may be replaced. Any other stops the work before it starts."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from pydantic import BaseModel

from .. import __version__
from ..backend.options import BuildOptions
from ..errors import ExportError
from .file_kinds import CHECKPOINT, ENGINE, ONNX, kind_by_content, kind_by_name
from .files import Files
from .manifest import Checksum, sha256

REPRODUCER = ("piece.onnx", "piece.onnx.data", "inputs.npz", "expected.npz")
_REPRODUCER_RECORD = "reproducer.json"
_LOG_START = re.compile(rb"\[(VERBOSE|INFO|WARNING|ERROR|INTERNAL_ERROR)\] ")
_LOG_WORDS = re.compile(rb"MemUsageChange|ONNX IR version|Error Code \d|\[VERBOSE\] .*plugin")
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]+")
_HEAD = 2**16


class _Record(BaseModel):
	"""What manifests of every format say about their files."""

	format: int
	written_by: str
	files: dict[str, Checksum]


def require_export_files(files: Files) -> None:
	"""Raises if an export to `files` would replace a file that no export wrote.

	`main` itself may also be any engine, or any ONNX file if that is what is exported.
	"""
	named = not files.main.exists() or _is_a(files.main, ENGINE if files.has_engine else ONNX)
	others = [path for path in reversed(files.by_role().values()) if not (named and path == files.main)]
	_require_recorded(others, files.manifest, f"the export to {files.main}")


def require_checkpoint(path: Path) -> None:
	"""Raises if `path` exists, and is no checkpoint."""
	if _head(path) and not _is_a(path, CHECKPOINT):
		raise ExportError(f"{path} exists, and is not a checkpoint.", remedy=_remedy("the result"))


def require_build_files(options: BuildOptions) -> None:
	"""Raises if the log, the timing cache or the reproducer of a build would replace a file of another kind."""
	if options.log is not None:
		head = _head(Path(options.log))
		if head and not (_LOG_START.match(head) and _LOG_WORDS.search(head)):
			raise ExportError(f"{options.log} exists, and is not the log of a build.", remedy=_remedy("the log"))
	if not isinstance(options.timing_cache, bool):
		head = _head(cache := Path(options.timing_cache))
		# A timing cache begins as an engine does. The worker tells them apart, and replaces no engine.
		if head and (_TEXT.fullmatch(head) or kind_by_content(cache) not in (None, ENGINE) or kind_by_name(cache)):
			raise ExportError(f"{cache} exists, and is not a timing cache.", remedy=_remedy("the timing cache"))
	if options.reproducer is not None:
		require_reproducer_files(Path(options.reproducer))


def require_reproducer_files(folder: Path) -> None:
	"""Raises if a reproducer in `folder` would replace anything but an earlier one."""
	if folder.exists() and not folder.is_dir():
		raise ExportError(f"{folder} is a file, and `reproducer` names a folder.", remedy=_remedy("the reproducer"))
	_require_recorded([folder / name for name in REPRODUCER], folder / _REPRODUCER_RECORD, "the reproducer")


def record_reproducer(folder: Path) -> None:
	"""Writes the checksums by which the next reproducer knows this one's files."""
	paths = filter(Path.exists, (folder / name for name in REPRODUCER))
	files = {path.name: asdict(Checksum(path.stat().st_size, sha256(path))) for path in paths}
	record = {"format": 1, "written_by": __version__, "files": files}
	(folder / _REPRODUCER_RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")


def _require_recorded(paths: Iterable[Path], record: Path, writer: str) -> None:
	try:
		checksums = list(_Record.model_validate(json.loads(record.read_bytes())).files.values())
	except (OSError, ValueError, RecursionError):
		checksums = []
		paths = [*paths, record]
	if foreign := [path for path in paths if path.exists() and not _is_among(path, checksums)]:
		raise ExportError(
			f"{writer} would replace or delete {', '.join(map(str, foreign))}.",
			"No earlier export wrote that, or it has been changed since.",
			remedy=_remedy("the result"),
		)


def _is_among(path: Path, checksums: list[Checksum]) -> bool:
	digests = [checksum.sha256 for checksum in checksums if checksum.bytes == path.stat().st_size]
	return bool(digests) and path.is_file() and sha256(path) in digests


def _is_a(path: Path, kind: str) -> bool:
	"""Returns whether the file is of that kind, and so may be replaced by another.

	A damaged file is known by its name. An empty one, as `mkstemp` makes, has nothing to lose.
	"""
	return path.is_file() and (not path.stat().st_size or (kind_by_content(path) or kind_by_name(path)) == kind)


def _head(path: Path) -> bytes:
	"""Returns the start of a file, or no bytes if it is missing or a device such as /dev/null."""
	if os.path.isdir(path):
		raise ExportError(f"{path} is a folder.", remedy="Give the path of the file to write.")
	if not os.path.isfile(path):
		return b""
	try:
		with path.open("rb") as file:
			return file.read(_HEAD)
	except OSError as error:
		raise ExportError(f"cannot read {path}: {error.strerror}.") from None


def _remedy(result: str) -> str:
	return f"Give {result} another path, or move that away yourself. No file was changed."
