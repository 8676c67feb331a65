"""Keeps classic TensorRT's kernel timings between builds. No fault in the cache stops a build."""

from __future__ import annotations

import contextlib
import os
import uuid
from pathlib import Path
from typing import Any

_OWN_SUFFIX = ".timings"
"""The suffix of the default files, in the user's cache folder."""


class TimingCache:
	"""Gives a builder's config the timings in a file, and writes them back after the build."""

	def __init__(self, path: str, config: Any, log: Any, notes: list[str]) -> None:
		self._path = Path(path)
		self._config = config
		self._log = log
		self._notes = notes
		self._attached: list[Any] = []  # a config does not keep its cache alive
		try:
			blob = self._path.read_bytes()
		except OSError:
			blob = b""
		if problem := self._attach(blob, config):
			notes.append(f"the timing cache {path} could not be used, so the build started without it: {problem}")
			self._attach(b"", config)
		self._usable = bool(blob) and not problem
		# A timing cache begins as an engine does, so only loading it shows what a file is.
		self._replaceable = not blob or self._usable or self._path.suffix == _OWN_SUFFIX

	def _attach(self, blob: bytes, config: Any) -> str | None:
		"""Gives `config` the cache in `blob`. Returns TensorRT's complaint, if it has one."""
		self._log.clear()
		try:
			cache = config.create_timing_cache(blob)
			self._attached.append(cache)
			accepted = cache is not None and config.set_timing_cache(cache, False)
		except Exception as error:
			return str(error)
		complaints = [*self._log.errors, *(line for line in self._log.warnings if "timing cache" in line.lower())]
		return next(iter(complaints), None if accepted else "TensorRT gave no reason")

	def save(self, spare_config: Any) -> None:
		"""Writes the build's timings back to the file. A failure becomes a note.

		The file is replaced only with a cache that loads into `spare_config`, as 8.5 can write one that it cannot read.
		A damaged file is then emptied, or every later build would complain of it.
		"""
		if not self._replaceable:
			why = f"{self._path} is not a timing cache that this TensorRT reads; delete it if it is an old one"
			self._notes.append(f"this build's timings were not kept, as {why}")
			return
		partial = Path(f"{self._path}.{uuid.uuid4().hex[:8]}.partial")
		try:
			blob = bytes(self._config.get_timing_cache().serialize())
			if problem := self._attach(blob, spare_config):
				self._notes.append(f"this build's timings were not kept, as TensorRT cannot read them back: {problem}")
				if self._usable:
					return
				blob = b""
			self._path.parent.mkdir(parents=True, exist_ok=True)
			partial.write_bytes(blob)
			os.replace(partial, self._path)
		except Exception as error:
			self._notes.append(f"the timing cache {self._path} could not be written: {error}")
			with contextlib.suppress(OSError):
				partial.unlink()
