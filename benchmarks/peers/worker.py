"""Holds routes of one model ready in this process, and times them when asked. Its arguments are those of `Session`.

A request is a line of JSON with a method's name and its arguments. The answer holds fields of a `Row`.
"""

import json
import os
import platform
import re
import statistics
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import torch

from benchmarks.timing import kernel_times, timings

from . import accuracy
from .models import MODELS
from .routes import ROUTES
from .workload import NotAvailable, Runner

Fields = dict[str, Any]
_WARM_UP = 0.03
_TURN = 0.1
"""The seconds of calls that begin a route's turn, and the most that are then timed."""


class Session:
	"""One model, and the routes that have been prepared for it."""

	def __init__(self, work: str, assets: str, model: str) -> None:
		self._folder = Path(work, model)
		self._assets = Path(assets)
		self._model = model
		self._runners: dict[str, Runner] = {}
		self._times: dict[str, list[float]] = {}

	def answer(self, method: str, *args: Any) -> Fields:
		"""Calls a method. An error becomes a status and a note."""
		try:
			return getattr(self, method)(*args) or {}
		except NotAvailable as error:
			return {"status": "not available", "note": str(error)}
		except Exception as error:
			traceback.print_exception(error)
			words = re.sub(r"\x1b\[[\d;]*m", "", f"{type(error).__name__}: {error}").split()
			return {"status": "failed", "note": " ".join(words)[:500]}

	def load(self) -> None:
		"""Makes the model and its input."""
		self._folder.mkdir(exist_ok=True)
		torch.manual_seed(0)
		self._workload = MODELS[self._model](self._assets)
		self._reference = accuracy.Reference(self._workload)

	def prepare(self, name: str) -> Fields:
		"""Builds or compiles a route, and makes its first calls."""
		route = ROUTES[name]
		engine = self._folder / route.engine if route.engine else None
		builds = engine and not engine.exists()
		start = time.perf_counter()
		torch.backends.cudnn.benchmark = not builds  # it would only slow an export down
		runner = self._runners[name] = route.prepare(self._workload, self._folder)
		torch.backends.cudnn.benchmark = True
		fields: Fields = {"note": runner.note, "float32": runner.float32}
		if engine and builds:
			fields |= {"build_seconds": time.perf_counter() - start, "engine_bytes": engine.stat().st_size}
		with torch.inference_mode():
			timings(runner.call, 3)
		found = {"gpu": torch.cuda.get_device_name(), "python": platform.python_version()}
		loaded = (package for package in ("torch", "tensorrt", "tensorrt_rtx", "polygraphy") if package in sys.modules)
		return fields | {"environment": found | {package: sys.modules[package].__version__ for package in loaded}}

	@torch.inference_mode()
	def turn(self, name: str, calls: int) -> None:
		"""Warms a route up, and times at most `calls` calls. Its first turn only brings the clocks up."""
		runner = self._runners[name]
		start = time.perf_counter()
		while True:
			last = timings(runner.call, 1)[0]
			if time.perf_counter() - start > _WARM_UP:
				break
		times = timings(runner.call, min(calls, int(1000 * _TURN / last) + 1))
		self._times[name] = [*self._times[name], *(ms / runner.runs for ms in times)] if name in self._times else []

	@torch.inference_mode()
	def finish(self, name: str) -> Fields:
		"""Returns a route's times and its error, which is that of the CUDA graph wherever one was timed."""
		times = self._times[name]
		p99 = statistics.quantiles(times, n=100, method="inclusive")[98]
		fields = {"calls": len(times), "median_ms": statistics.median(times), "p99_ms": p99}
		return fields | self._reference.compare(self._runners[name])

	def profile(self, name: str) -> Fields:
		"""Returns the `kernel_times` of a route."""
		return {"kernels": kernel_times(self._runners[name].call)}


def main() -> None:
	"""Answers requests until standard input ends. What libraries print goes to standard error."""
	answers = os.fdopen(os.dup(1), "w")
	os.dup2(2, 1)
	torch.cuda.set_stream(torch.cuda.Stream())
	session = Session(*sys.argv[1:])
	for line in sys.stdin:
		print(json.dumps(session.answer(*json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
	main()
