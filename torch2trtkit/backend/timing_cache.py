"""Keeps classic TensorRT's kernel timings between builds. No fault in the cache stops a build."""

from __future__ import annotations

import contextlib
import os
import uuid
from pathlib import Path
from typing import Any


class TimingCache:
    def __init__(self, path: str, config: Any, log: Any, notes: list[str]) -> None:
        self._path, self._config, self._log, self._notes = Path(path), config, log, notes
        self._attached: list[Any] = []  # a config does not keep its cache alive
        try:
            blob = self._path.read_bytes()
        except OSError:
            blob = b""
        if problem := self._attach(blob, config):
            notes.append(f"the timing cache {path} could not be used, so the build started without it: {problem}")
            self._attach(b"", config)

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
        """Replaces the file only with a cache that loads: 8.5 can write one that it cannot read."""
        partial = Path(f"{self._path}.{uuid.uuid4().hex[:8]}.partial")
        try:
            blob = bytes(self._config.get_timing_cache().serialize())
            if problem := self._attach(blob, spare_config):
                self._notes.append(f"this build's timings were not kept, as TensorRT cannot read them back: {problem}")
                return
            self._path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(blob)
            os.replace(partial, self._path)
        except Exception as error:
            self._notes.append(f"the timing cache {self._path} could not be written: {error}")
            with contextlib.suppress(OSError):
                partial.unlink()
