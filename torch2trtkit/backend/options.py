"""The options of a TensorRT build."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import ExportError


@dataclass(frozen=True)
class BuildOptions:
    """How TensorRT builds.

    Attributes:
        workspace: The most scratch memory that a layer may use, in bytes. The default is TensorRT's own.
        optimization_level: From 0, the fastest build, to 5, the longest search. TensorRT 8.5 has no such setting.
        tf32: Whether float32 convolutions and matrix products may round their inputs to TF32, as TensorRT does by
            default. With False, an fp32 engine is slower and is held to the fp32 tolerance.
        timing_cache: A file that keeps kernel timings between builds, True for one in the user's cache folder, or
            False for none.
        time_limit: The seconds after which the worker is stopped, or None for no limit.
        python: The Python on this machine that has TensorRT, as a path or a list of words. The default is this one.
        progress: Whether to show progress on standard error.
        plugins: Plugin libraries to load first: shared libraries, or Python files that register plugins.
        log: A file for TensorRT's whole log. The default is a temporary one, which is kept only if the build fails.
        bisect: The most builds that go into finding the node at which a failed engine goes wrong.
        reproducer: A folder for the smallest part of the graph that shows such a failure, with its inputs.
    """

    workspace: int | None = None
    optimization_level: int | None = None
    tf32: bool = True
    timing_cache: str | os.PathLike[str] | bool = True
    time_limit: float | None = 3600
    python: str | os.PathLike[str] | Sequence[str] | None = None
    progress: bool = True
    plugins: Sequence[str | os.PathLike[str]] = ()
    log: str | os.PathLike[str] | None = None
    bisect: int = 8
    reproducer: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.workspace is not None and not (isinstance(self.workspace, int) and self.workspace > 0):
            raise ExportError(f"`workspace` is {self.workspace!r}, but must be a number of bytes, such as 4 * 2**30.")
        if self.optimization_level not in (None, *range(6)):
            raise ExportError(f"`optimization_level` is {self.optimization_level!r}, but must be from 0 to 5.")
        if self.time_limit is not None and not (isinstance(self.time_limit, (int, float)) and self.time_limit > 0):
            raise ExportError(f"`time_limit` is {self.time_limit!r}, but must be a positive number of seconds or None.")
        if not isinstance(self.timing_cache, (str, os.PathLike, bool)):
            raise ExportError(f"`timing_cache` is {self.timing_cache!r}, but must be a path, True or False.")
        for name in ("log", "reproducer"):
            if not isinstance(getattr(self, name), (str, os.PathLike, type(None))):
                raise ExportError(f"`{name}` is {getattr(self, name)!r}, but must be a path or None.")
        if not isinstance(self.bisect, int) or self.bisect < 0:
            raise ExportError(f"`bisect` is {self.bisect!r}, but must be a number of builds, 0 or more.")
        plugin_paths(self.plugins)


def plugin_paths(plugins: Sequence[str | os.PathLike[str]]) -> list[str]:
    if not isinstance(plugins, (list, tuple)) or not all(isinstance(path, (str, os.PathLike)) for path in plugins):
        raise ExportError(f"`plugins` is {plugins!r}, but must be a list of paths.")
    return [os.path.abspath(path) for path in plugins]
