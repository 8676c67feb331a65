"""Imports a TensorRT, listens to its log, and describes the machine that it runs on."""

from __future__ import annotations

import ctypes
import importlib
import platform
import re
import runpy
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..errors import ExportError, summarize
from . import cuda

CLASSIC = "tensorrt"
RTX = "tensorrt_rtx"
RTX_GPUS = ("7.5", "8.6", "8.9", "12.0", "12.1")
"""The compute capabilities that TensorRT-RTX runs on."""
INSTALL = (
	"Install torch2trtkit's extra [tensorrt] where there is an NVIDIA GPU ([tensorrt-cu12] with a driver before 580), "
	"or [rtx], which builds without one."
)
REBUILD = (
	"Export again on this machine, run `torch2trtkit build` on its ONNX file here, "
	"or use the TensorRT version and GPU that it was built for."
)


@dataclass(frozen=True)
class Environment:
	"""A TensorRT and the machine under it. An engine is tied to the one that built it."""

	package: str
	version: str
	system: str
	gpu: str | None
	compute_capability: str | None

	@property
	def rtx(self) -> bool:
		"""Whether the package is TensorRT-RTX."""
		return self.package == RTX

	@property
	def target(self) -> str:
		"""The name by which the table of targets knows this TensorRT: "rtx", or the version."""
		return "rtx" if self.rtx else self.version

	@property
	def library(self) -> str:
		"""The product's name and version, such as "TensorRT 10.3.0"."""
		return f"{'TensorRT-RTX' if self.rtx else 'TensorRT'} {self.version}"

	def __str__(self) -> str:
		gpu = f"{self.gpu} (compute capability {self.compute_capability})" if self.gpu else "no GPU"
		return f"{self.library} on {self.system}, {gpu}"

	def conflict(self, here: Environment) -> str | None:
		"""Returns why an engine that was built in this environment cannot run `here`, or None.

		RTX engines are portable among supported GPUs, so their compute capability is not compared.
		"""
		if self.version.split(".")[:3] != here.version.split(".")[:3]:
			return "it was built by another TensorRT version"
		if self.system != here.system:
			return "it was built for another operating system or processor"
		if here.gpu is None:
			return "there is no NVIDIA GPU here"
		if not self.rtx and self.compute_capability != here.compute_capability:
			return "it was built for another kind of GPU"
		return None


class Log(threading.local):
	"""The errors and warnings that TensorRT has logged on this thread since `clear`."""

	def __init__(self) -> None:
		self.errors: deque[str] = deque(maxlen=20)
		self.warnings: list[str] = []
		self.skipped: deque[str] = deque(maxlen=3)
		"""The only place where the cause of "Could not find any implementation" is given."""

	def clear(self) -> None:
		"""Forgets the messages so far."""
		self.errors.clear()
		self.warnings.clear()
		self.skipped.clear()


class Library:
	"""An imported TensorRT with its plugins registered."""

	def __init__(self, package: str) -> None:
		self.package = package
		self.trt: Any = importlib.import_module(package)
		self.log = log = Log()
		severities = self.trt.ILogger.Severity

		class Logger(self.trt.ILogger):  # type: ignore[name-defined]
			file: Any = None

			def log(self, severity: Any, message: str) -> None:
				if self.file is not None:
					with suppress(OSError):  # a full disk is no reason to stop the build
						self.file.write(f"[{severity.name}] {message}\n")
				if severity in (severities.INTERNAL_ERROR, severities.ERROR):
					log.errors.append(message.strip())
				elif "Skipping tactic" in message:
					log.skipped.append(message.strip())
				elif severity == severities.WARNING:
					log.warnings.append(message.strip())

		self.logger = Logger()
		self.trt.init_libnvinfer_plugins(self.logger, "")
		self._plugins: dict[str, Any] = {}

	def load_plugins(self, paths: Iterable[str]) -> None:
		"""Loads each plugin library, or runs each Python file of plugins, that is not loaded yet.

		A library registers its plugins as it loads, or else gives them to the registry on request.
		"""
		for path in (path for path in paths if path not in self._plugins):
			try:
				loaded = runpy.run_path(path) if path.endswith(".py") else ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
			except Exception as error:
				raise ExportError(
					f"the plugin library {path} cannot be loaded.",
					summarize(error),
					remedy="Check its path, and that it was built for this TensorRT.",
				) from error
			if hasattr(loaded, "getCreators") or hasattr(loaded, "getPluginCreators"):
				self.trt.get_plugin_registry().load_library(path)
			self._plugins[path] = loaded

	def environment(self, device: int = 0) -> Environment:
		"""Describes this TensorRT, the operating system and the GPU `device`."""
		return Environment(self.package, self.trt.__version__, system(), *cuda.describe(device))

	def rejection(self, plan: bytes | memoryview, here: Environment) -> str | None:
		"""Returns why TensorRT-RTX will not run `plan` on this machine's GPU, or None.

		It is always None for classic TensorRT, which cannot be asked.
		"""
		if not here.rtx:
			return None
		self.log.clear()
		runtime = self.trt.Runtime(self.logger)
		validity, bits = runtime.get_engine_validity(bytes(plan[: runtime.engine_header_size]))
		causes = {
			1: "it was built by another version of TensorRT-RTX",
			2: f"TensorRT-RTX does not support the {here.gpu} (compute capability {here.compute_capability}); "
			"use classic TensorRT there",
			4: "the NVIDIA driver is too old",
			8: "the CUDA runtime is too old",
			16: "the GPU has too little memory",
			32: "the engine is malformed",
		}
		if validity != self.trt.EngineValidity.INVALID:
			return None
		found = [cause for bit, cause in causes.items() if int(bits) & bit]
		return "; ".join(found or self.log.errors) or "CUDA reports an error"


@lru_cache(maxsize=None)
def load(package: str) -> Library:
	"""Imports a TensorRT package and returns its `Library`. Raises if it is missing or broken.

	TensorRT keeps the first logger that it is given for the life of the process, so there is one `Library` each.
	"""
	if package not in (CLASSIC, RTX):
		raise ExportError(f"{package!r} is not a TensorRT package.")
	try:
		return Library(package)
	except Exception as error:
		absent = isinstance(error, ModuleNotFoundError) and error.name == package
		problem = "is not installed" if absent else f"cannot be imported: {summarize(error)}"
		library = re.search(r"(lib[\w.+-]+): cannot open shared object file", str(error))
		cause = library and (
			f"It needs {library[1]}. Put that library's folder on LD_LIBRARY_PATH, "
			"or install the TensorRT that was made for the CUDA version here."
		)
		raise ExportError(f"{package} {problem}", cause) from error


def require_runnable(built: Environment, plan: bytes, name: str, device: int = 0) -> None:
	"""Raises unless an engine can run on `device`. The error shows what it was built for and what is here."""
	problem: str | None
	try:
		library = load(built.package)
	except ExportError as error:
		problem = str(error)
		here = f"no {built.package} on {system()}, {cuda.describe(device)[0] or 'no GPU'}"
	else:
		environment = library.environment(device)
		problem = built.conflict(environment) or library.rejection(plan, environment)
		here = str(environment)
	if problem:
		raise ExportError(f"{name} cannot run here: {problem}.", f"built for: {built}", f"here: {here}", remedy=REBUILD)


def system() -> str:
	"""Returns the operating system and the processor, such as "Linux x86_64"."""
	return f"{platform.system()} {platform.machine()}"
