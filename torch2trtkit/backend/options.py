"""The options of a TensorRT build."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable

from ..errors import ExportError

_PATH = (str, os.PathLike)
_VALID: dict[str, tuple[Callable[[Any], bool], str]] = {
	"workspace": (lambda n: n is None or (isinstance(n, int) and n > 0), "a number of bytes, such as 4 * 2**30"),
	"optimization_level": (lambda n: n in (None, *range(6)), "from 0 to 5"),
	"time_limit": (
		lambda n: n is None or (isinstance(n, (int, float)) and n > 0),
		"a positive number of seconds or None",
	),
	**dict.fromkeys(("timing_cache", "cache"), (lambda x: isinstance(x, (*_PATH, bool)), "a path, True or False")),
	"cache_limit": (lambda n: isinstance(n, int) and n >= 0, "a number of bytes"),
	**dict.fromkeys(("log", "reproducer"), (lambda x: x is None or isinstance(x, _PATH), "a path or None")),
	"bisect": (lambda n: isinstance(n, int) and n >= 0, "a number of builds, 0 or more"),
	"latency_profile": (lambda x: x is None or isinstance(x, bool), "True, False or None"),
	"dla_core": (lambda n: n is None or (type(n) is int and n >= 0), "the number of a core, from 0, or None"),
}
"""The test of each option's value, and what it must be."""


@dataclass(frozen=True)
class BuildOptions:
	"""The options of TensorRT's builder, of the process that runs it, and of the caches.

	Attributes:
		workspace: The most scratch memory that a layer may use, in bytes. The default is TensorRT's own.
		optimization_level: From 0, the fastest build, to 5, the longest search. TensorRT 8.5 has no such setting.
		tf32: Whether float32 convolutions and matrix products may round their inputs to TF32, as TensorRT does by
			default. With False, an fp32 engine is slower and is held to the fp32 tolerance.
		timing_cache: A file that keeps kernel timings between builds, True for one in the user's cache folder, or
			False for none.
		time_limit: The seconds after which the worker is stopped, or None for no limit.
		python: The Python that has TensorRT: a path, or a command such as "ssh jetson python3" as a string or a list
			of words. The default is this one.
		progress: Whether to show progress on standard error.
		plugins: Plugin libraries to load first: shared libraries, or Python files that register plugins. The paths
			are those of the machine that builds.
		log: A file for TensorRT's whole log. The default is a temporary one, which is kept only if the build fails.
		bisect: The most builds that go into finding the node at which a failed engine goes wrong.
		reproducer: A folder for the smallest part of the graph that shows such a failure, with its inputs.
		cache: A folder that keeps engines, so that an unchanged export makes no build. True is the one that
			TORCH2TRTKIT_CACHE names, or else one in the user's cache folder. False is none.
		cache_limit: The most bytes that it may hold.
		refittable: Whether to build an engine that takes new weights, so that an export in which only they have
			changed is refitted from the cache. Such an engine may be slower.
		forms: Whether blocks such as attention may be written in an equal form that runs faster. On a GPU this costs
			a few small builds, whose outcome the cache keeps.
		latency_profile: Whether a dynamic engine gets a second profile, for its smallest size alone. That size then
			runs faster, for up to twice the build time and the file size. None decides by the model.
		dla_core: The DLA core of a Jetson to build for, in fp16 with fixed shapes. This has never been run.
		gpu_fallback: Whether the layers that the DLA cannot run go to the GPU.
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
	cache: str | os.PathLike[str] | bool = True
	cache_limit: int = 8 * 2**30
	refittable: bool = False
	forms: bool = True
	latency_profile: bool | None = None
	dla_core: int | None = None
	gpu_fallback: bool = False

	def __post_init__(self) -> None:
		for name, (accepts, wanted) in _VALID.items():
			if not accepts(value := getattr(self, name)):
				raise ExportError(f"`{name}` is {value!r}, but must be {wanted}.")
		plugin_paths(self.plugins)
		python_words(self.python)
		for name in ("timing_cache", "cache", "log", "reproducer"):
			object.__setattr__(self, name, _expanded(getattr(self, name)))
		if self.python is None:  # else they may be another machine's
			plugins = list(map(_expanded, self.plugins))
			object.__setattr__(self, "plugins", plugins if isinstance(self.plugins, list) else tuple(plugins))


def _expanded(value: Any) -> Any:
	"""Returns a path with its leading `~` expanded. Any other value stays as it is."""
	starts_at_home = isinstance(value, _PATH) and os.fspath(value)[:1] == "~"
	return os.path.expanduser(value) if starts_at_home else value


def cache_home() -> str:
	"""Returns torch2trtkit's folder in the user's cache folder."""
	home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
	return os.path.join(os.path.expanduser(home), "torch2trtkit")


def python_words(python: str | os.PathLike[str] | Sequence[str] | None) -> list[str]:
	"""Returns the words that start a Python. A string is split as a shell would, unless it is the path of a file."""
	python = python or sys.executable
	try:
		if isinstance(python, os.PathLike) or (isinstance(python, str) and os.path.isfile(_expanded(python))):
			words = [os.fspath(python)]
		elif isinstance(python, str):
			words = shlex.split(python.replace("\\", "\\\\") if os.name == "nt" else python) or [python]
		else:
			words = [os.fspath(word) for word in python]
		return [_expanded(words[0]), *words[1:]]  # the others may be for another machine
	except (TypeError, ValueError) as error:
		raise ExportError(f"`python` is {python!r}, which is no path or command: {error}.") from None


def plugin_paths(plugins: Sequence[str | os.PathLike[str]]) -> list[str]:
	"""Returns the absolute paths of plugin libraries on this machine."""
	if not isinstance(plugins, (list, tuple)) or not all(isinstance(path, _PATH) for path in plugins):
		raise ExportError(f"`plugins` is {plugins!r}, but must be a list of paths.")
	return [os.path.abspath(_expanded(path)) for path in plugins]
