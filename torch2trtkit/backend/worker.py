"""The worker process: does one request, and answers on its standard output."""

from __future__ import annotations

import faulthandler
import os
import signal
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from ..errors import ExportError, summarize
from . import library
from .builder import LESS_MEMORY, build
from .link import ParentConnection
from .refit import refit
from .survey import survey


def main() -> None:
	"""Serves one request from the parent process, sends the result or the error, and exits."""
	faulthandler.enable()
	signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
	parent = ParentConnection()
	logged: Iterable[str] = ()
	try:
		request = parent.request()
		if request["task"] == "survey":
			parent.finish(result=survey(request["package"]))
		loaded = library.load(request["package"])
		logged = loaded.log.errors
		parent.finish(result=_do(request, loaded, parent))
	except ExportError as error:
		parent.finish(error=[error.what, error.evidence, error.remedy])
	except MemoryError:
		parent.finish(error=["TensorRT ran out of memory.", [], LESS_MEMORY])
	except Exception as error:
		remedy = "Check the driver, and free memory and disk space."
		parent.finish(error=["TensorRT failed.", [summarize(error), *logged], remedy])


def _do(request: Mapping[str, Any], loaded: library.Library, parent: ParentConnection) -> Any:
	if request["task"] == "probe":
		return asdict(loaded.environment())
	if request["task"] == "dla_cores":
		return loaded.trt.Runtime(loaded.logger).num_DLA_cores
	if request.get("log"):
		loaded.logger.file = parent
	loaded.load_plugins(os.path.abspath(os.path.expanduser(path)) for path in request["plugins"])
	if request["task"] == "build":
		return build(loaded, request, lambda *step: parent.wire.send(progress=step))
	if request["task"] == "refit":
		return refit(loaded, request)
	try:
		from .device import describe, run
		from .timing import measure, race
	except ImportError as error:
		raise ExportError("that Python has no numpy.", summarize(error), remedy="Install numpy there.") from None
	return {"describe": describe, "run": run, "time": measure, "race": race}[request["task"]](request)
