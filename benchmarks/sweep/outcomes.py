"""Converts one model in a process of its own, and tabulates what came of each."""

import multiprocessing
import re
import resource
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from torch2trtkit import ExportError

from .models import MODELS
from .routes import ROUTES

CONVERTS = "converts"
Outcome = dict[str, Any]
"""The `result`, the times in seconds, and either what the route measured or the error's `message`."""


def _convert(name: str, route: str, folder: Path, sender: Connection) -> None:
	try:
		outcome = {"result": CONVERTS, **ROUTES[route](MODELS[name], folder)}
	except Exception as error:
		message = re.sub(r"\x1b\[[\d;]*m", "", f"{type(error).__name__}: {error}")
		by_line = isinstance(error, ExportError) and re.search(r"\.py:\d+", message)
		outcome = {"result": "refused by line" if by_line else "fails", "message": message}
	sender.send(outcome)


def _cpu_seconds() -> float:
	usage = resource.getrusage(resource.RUSAGE_CHILDREN)
	return usage.ru_utime + usage.ru_stime


def convert(name: str, route: str, limit: float) -> Outcome:
	"""Converts a model in a fork of this process, as an export can leave state in torch, and a build can crash."""
	start = time.monotonic()
	used = _cpu_seconds()
	receiver, sender = multiprocessing.Pipe(duplex=False)
	with tempfile.TemporaryDirectory() as folder, receiver:
		process = multiprocessing.get_context("fork").Process(target=_convert, args=(name, route, Path(folder), sender))
		process.start()
		sender.close()
		try:
			outcome = receiver.recv() if receiver.poll(limit) else {"result": "fails", "message": "out of time"}
		except EOFError:
			outcome = {"result": "fails", "message": "the process crashed"}
		process.kill()
		process.join()
	return outcome | {"seconds": round(time.monotonic() - start, 1), "cpu_seconds": round(_cpu_seconds() - used, 1)}


def row(name: str, outcome: Outcome) -> str:
	"""Returns one outcome as a row of the table."""
	layers = outcome.get("layers", {})
	cells = [
		name,
		outcome["result"],
		f"{outcome['cpu_seconds']:.0f}",
		f"{layers.get('fp16', 0)} of {sum(layers.values())}" if layers else "",
		f"{outcome['error']:.1e}" if "error" in outcome else outcome["message"].splitlines()[0][:120],
	]
	return f"| {' | '.join(cells)} |"


def table(outcomes: dict[str, Outcome]) -> str:
	"""Returns the outcomes of one route as a Markdown table, with the totals below it."""
	rows = [row(name, outcomes[name]) for name in MODELS if name in outcomes]
	results = [outcomes[name]["result"] if name in outcomes else "not tried" for name in MODELS]
	totals = ", ".join(f"{result}: {results.count(result)}" for result in sorted(set(results)))
	head = ["| Model | Result | CPU seconds | Layers in fp16 | Error |", "| --- " * 5 + "|"]
	return "\n".join([*head, *rows, "", f"Of {len(MODELS)} models, {totals}"])
