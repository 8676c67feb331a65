"""Prepares routes in worker processes and then times them in turns, so that a crash or a hang leaves only a gap."""

import json
import os
import sys
import threading
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from subprocess import PIPE, Popen
from typing import Any

from benchmarks.timing import ROUNDS

from .models import SEEDED
from .results import Row
from .routes import ROUTES
from .targets import ratios

_PATIENCE = 30
"""The seconds that a worker has for a turn."""


class Worker:
	"""A process that runs `worker.py`. It ends with its standard input."""

	def __init__(self, command: list[str], variables: dict[str, str]) -> None:
		self._process: Any = None
		self._ending = ""
		try:
			self._process = Popen(command, stdin=PIPE, stdout=PIPE, env=variables, bufsize=0)
		except OSError as error:
			self.stop(f"its process did not start: {error}")

	def ask(self, seconds: float | None, *request: object) -> dict[str, Any]:
		"""Returns the answer to a request. If none comes within `seconds`, the process is ended."""
		if not self._ending:
			timer = threading.Timer(seconds, self.stop, [f"it ran out of time in {request[0]}"])
			timer.daemon = True
			timer.start()
			with suppress(OSError):
				self._process.stdin.write(json.dumps(request).encode() + b"\n")
			line = self._process.stdout.readline()
			timer.cancel()
			if line.endswith(b"\n"):
				return json.loads(line)
			self.stop(f"its process ended with status {self._process.wait()}")
		return {"status": "failed", "note": self._ending}

	def stop(self, why: str = "it was stopped") -> None:
		"""Ends the process. `why` is the note of every later request."""
		self._ending = self._ending or why
		if self._process:
			self._process.kill()
			self._process.wait()


def measure(rows: list[Row], options: Namespace, save: Callable[[], object]) -> None:
	"""Prepares all `rows`, then times them with the GPU alone, and fills them in. Calls `save` after each model."""
	start = time.monotonic()
	variables = {"TORCHINDUCTOR_CACHE_DIR": str(options.work.resolve() / "inductor"), **os.environ}
	workers: dict[tuple[object, ...], Worker] = {}
	chains = defaultdict(list)
	ready: list[tuple[Row, Worker]] = []
	builds = threading.Semaphore(options.jobs)
	assets = threading.Lock()
	for row in rows:
		route = ROUTES[row.route]
		python = options.compile_python if row.route == "compile" else sys.executable
		command = [python, "-m", f"{__package__}.worker", str(options.work), str(options.assets), row.model]
		if (key := (row.model, route.engine, route.process)) not in workers:
			workers[key] = Worker(command, variables)
		chains[row.model, route.engine or route.process].append((row, workers[key]))

	def ask(row: Row, worker: Worker, seconds: float | None, *request: object) -> bool:
		vars(row).update(answer := worker.ask(seconds, *request))
		return "status" not in answer

	def left(grace: float = 0) -> float | None:
		return options.limit and start + options.limit + grace - time.monotonic()

	def prepare(chain: list[tuple[Row, Worker]]) -> None:
		"""Prepares routes that share an engine. The first builds it, and the others may run a little late."""
		loaded = set()
		for place, (row, worker) in enumerate(chain):
			grace = _PATIENCE if place else 0
			engine = ROUTES[row.route].engine
			if place and engine and not (options.work / row.model / engine).exists():
				row.status, row.note = chain[0][0].status, f"{chain[0][0].route} built no engine"
				continue
			with nullcontext() if row.model in SEEDED else assets:  # one process downloads or trains
				if worker not in loaded and not ask(row, worker, left(grace), "load"):
					continue
			loaded.add(worker)
			with builds if options.jobs == 1 or (engine and not place) else nullcontext():
				if ask(row, worker, left(grace), "prepare", row.route):
					ready.append((row, worker))
			print(f"{time.monotonic() - start:4.0f} s  {row.model} {row.route}  {row.note}", flush=True)

	with ThreadPoolExecutor(len(chains)) as pool, ExitStack() as stack:
		for worker in workers.values():
			stack.callback(worker.stop)
		list(pool.map(prepare, chains.values()))
		save()
		for model in dict.fromkeys(row.model for row in rows):
			live = [pair for pair in ready if pair[0].model == model]
			for _ in range(1 + ROUNDS):  # back and forth, so that a drift in clocks touches all alike
				live = [pair for pair in live[::-1] if ask(*pair, _PATIENCE, "turn", pair[0].route, options.calls)]
			for row, worker in live:
				if ask(row, worker, 4 * _PATIENCE, "finish", row.route):
					row.status = "measured"
			save()
		missed = {(one.model, name) for one in ratios(rows) if one.met is False for name in (one.route, one.against)}
		for row, worker in ready:  # last, as the profiler slows a process down for good
			if (row.model, row.route) in missed and row.route in ("compile", "plain-graph", "ours-fp16", "ours-bound"):
				row.kernels = worker.ask(_PATIENCE, "profile", row.route).get("kernels", [])
				save()
