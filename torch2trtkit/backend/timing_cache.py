"""Keeps classic TensorRT's kernel timings between builds. No fault in the cache stops a build."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any


class TimingCache:
    def __init__(self, path: str, config: Any, log: Any, notes: list[str]) -> None:
        self._path, self._config, self._log, self._notes = Path(path), config, log, notes
        try:
            blob = self._path.read_bytes()
        except OSError:
            blob = b""
        self._cache = self._load(blob, config)
        if self._cache is None:
            notes.append(f"the timing cache {path} could not be used, so the build started without it")
            self._cache = self._load(b"", config)

    def _load(self, blob: bytes, config: Any) -> Any:
        self._log.clear()
        try:
            cache = config.create_timing_cache(blob)
            usable = cache is not None and config.set_timing_cache(cache, False)
        except Exception:
            usable = False
        usable = usable and not self._log.errors and not any("timing cache" in w.lower() for w in self._log.warnings)
        self._log.clear()
        return cache if usable else None

    def save(self, spare_config: Any) -> None:
        """Replaces the file only with a cache that loads: 8.5 can write one that it cannot read."""
        partial = Path(f"{self._path}.{os.getpid()}.partial")
        try:
            blob = bytes(self._config.get_timing_cache().serialize())
            if self._load(blob, spare_config) is None:
                self._notes.append("TensorRT could not read back this build's timing cache, so it was not kept")
            else:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(blob)
                os.replace(partial, self._path)
        except Exception as error:
            self._notes.append(f"the timing cache {self._path} could not be written: {error}")
            with contextlib.suppress(OSError):
                partial.unlink()
