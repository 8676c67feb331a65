"""Keeps built engines, so that an unchanged export makes no build, and one with new weights can be refitted.

An entry is one file: a line of JSON, then the plan. It appears by a rename and carries its checksum, so exports need no
lock, and one that is damaged or of another format is only a miss. No fault here stops an export.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx_ir as ir

from .. import __version__
from ..artifact.files import user_path
from ..artifact.manifest import sha256
from ..artifact.ownership import require_build_files
from ..backend import builder as building
from ..backend import client, dla, weak_typing
from ..backend.library import Environment
from ..backend.options import BuildOptions, cache_home
from ..backend.process import TimedOut, Unreachable
from ..errors import ExportError
from ..graph.fingerprint import fingerprint

FORMAT = 1
_ENTRY = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.cached(\w+\.partial)?")
_PATHS = ("engine", "onnx", "weights")


class EngineCache:
	"""Looks up, refits and stores the engines of one export in one precision."""

	def __init__(self, builder: Environment, options: BuildOptions) -> None:
		require_build_files(options)
		self._builder = builder
		self._limit = options.cache_limit
		self._refits = options.refittable
		given = options.cache
		if given is True:
			given = os.environ.get("TORCH2TRTKIT_CACHE") or os.path.join(cache_home(), "engines")
		# A plugin on another machine could have changed unseen.
		self.folder = None if given is False or (options.plugins and options.python) else user_path(given)
		self._used: list[Path] = []
		self._unproven: dict[Path, Path] = {}

	def obtain(self, graph: ir.Model, job: Mapping[str, Any], options: BuildOptions) -> dict[str, Any]:
		"""Gets the engine from the cache, by a refit or by a build, and returns what `client.build` does.

		The result's "origin" is "cache", "refit" or "build".
		"""
		engine = Path(job["engine"])
		self._unproven.pop(engine, None)
		notes = []
		if (entry := self._entry(graph, job, options)) is not None:
			self._used.append(entry)
			if options.log is None and (header := _fetch(entry, engine)):  # only a build writes a log
				return {"origin": "cache", "notes": header["notes"], "cannot_run": self._cannot_run}
			if self._refits and options.log is None:
				try:
					if result := self._refit(entry, job, options):
						self._unproven[engine] = entry
						return {**result, "origin": "refit"}
				except (TimedOut, Unreachable):
					raise
				except ExportError as error:
					notes.append(" ".join(["it was built anew, as", error.what, *error.evidence[:1]]))
		result = client.build(self._builder, job, options)
		if entry is not None and result["cannot_run"] == self._cannot_run:  # else a new driver may change the answer
			notes += self._store(entry, engine, [note for note in result["notes"] if "timing" not in note])
		return {**result, "origin": "build", "notes": result["notes"] + notes}

	def passed(self) -> None:
		"""Stores the engines that were refitted. Call it once they are verified."""
		for engine, entry in self._unproven.items():
			self._store(entry, engine, [])

	def stop_refitting(self) -> None:
		"""Turns refitting off for the rest of this export."""
		self._refits = False

	def forget(self) -> None:
		"""Removes the entries that a failed export used, so that the next one may draw other kernels."""
		for entry in self._used:
			with suppress(OSError):
				entry.unlink()

	@property
	def _cannot_run(self) -> str | None:
		return self._builder.conflict(self._builder)

	def _entry(self, graph: ir.Model, job: Mapping[str, Any], options: BuildOptions) -> Path | None:
		if self.folder is None:
			return None
		sources = [building.__file__, weak_typing.__file__, dla.__file__, *options.plugins]
		try:
			code = [sha256(Path(path)) for path in sources]
		except OSError:
			return None
		structure, weights = fingerprint(graph)
		settings = options.workspace, options.optimization_level, options.tf32, options.refittable
		facts = [structure, asdict(self._builder), settings, str(options.timing_cache), __version__, code]
		facts.append({key: value for key, value in job.items() if key not in _PATHS})
		key = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
		return self.folder / f"{key[:32]}-{weights[:32]}.cached"

	def _refit(self, entry: Path, job: Mapping[str, Any], options: BuildOptions) -> dict[str, Any] | None:
		with tempfile.TemporaryDirectory(dir=Path(job["engine"]).parent) as folder:
			previous = Path(folder, "previous.engine")
			for other in entry.parent.glob(f"{entry.name.partition('-')[0]}-*.cached"):
				if header := _fetch(other, previous):
					return {**client.refit(self._builder, previous, job, options), "notes": header["notes"]}
		return None

	def _store(self, entry: Path, engine: Path, notes: list[str]) -> list[str]:
		"""Returns a note if it could not."""
		header = json.dumps({"format": FORMAT, "sha256": sha256(engine), "notes": notes}).encode() + b"\n"
		if len(header) + engine.stat().st_size > self._limit:
			return [f"the engine is larger than the cache's limit of {self._limit:,} bytes, so it was not kept there"]
		partial = None
		try:
			entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
			handle, partial = tempfile.mkstemp(".partial", entry.name, entry.parent)
			with open(handle, "wb") as file, engine.open("rb") as plan:
				file.write(header)
				shutil.copyfileobj(plan, file)
			os.replace(partial, entry)
			_trim(entry.parent, self._limit)
		except OSError as error:
			return [f"the engine could not be kept in the cache {entry.parent}: {error.strerror}"]
		finally:
			if partial:
				Path(partial).unlink(missing_ok=True)
		return []


def _fetch(entry: Path, engine: Path) -> dict[str, Any] | None:
	with suppress(OSError, ValueError, KeyError, TypeError):
		with entry.open("rb") as file, engine.open("wb") as plan:
			header = json.loads(file.readline(2**20))
			shutil.copyfileobj(file, plan)
		if header["format"] == FORMAT and header["sha256"] == sha256(engine) and isinstance(header["notes"], list):
			with suppress(OSError):
				os.utime(entry)
			return header
	return None


def _trim(folder: Path, limit: int) -> None:
	"""Removes the entries that were used longest ago, and what killed exports have left."""
	found = []
	for path in folder.iterdir():
		with suppress(OSError):  # another export is trimming too
			if _ENTRY.fullmatch(path.name):
				status = path.stat()
				if path.suffix != ".partial":
					found.append((status.st_mtime_ns, status.st_size, path))
				elif time.time() - status.st_mtime > 3600:
					path.unlink()
	for _, size, path in sorted(found, reverse=True):
		if (limit := limit - size) < 0:
			with suppress(OSError):
				path.unlink()
