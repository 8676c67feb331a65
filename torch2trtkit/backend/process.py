"""Runs one request in a worker process, and turns every way in which that can end into a result or an error."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from ..errors import ExportError
from .builder import LESS_MEMORY
from .options import BuildOptions, plugin_paths
from .progress import Update, silent

# Imports this package alone. Putting its parent folder on the path would hand another Python our numpy as well.
_BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = [entry for entry in sys.path if entry]
spec = importlib.util.spec_from_file_location("torch2trtkit", sys.argv[1])
sys.modules["torch2trtkit"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
importlib.import_module("torch2trtkit.backend.worker").main()
"""


class TimedOut(ExportError):
    pass


def ask(request: Mapping[str, Any], options: BuildOptions, update: Update = silent) -> Any:
    python = options.python or sys.executable
    command = [os.fspath(python)] if isinstance(python, (str, os.PathLike)) else list(python)
    with tempfile.TemporaryFile() as printed:
        try:
            process = subprocess.Popen(
                [*command, "-c", _BOOTSTRAP, str(Path(__file__).parents[1] / "__init__.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=printed,
            )
        except OSError as error:
            raise ExportError(
                f"could not start {command[0]}: {error.strerror}.", remedy="Check BuildOptions(python=...)."
            ) from None
        assert process.stdin is not None
        try:
            with contextlib.suppress(OSError):  # it has died already, which is reported below
                process.stdin.write(json.dumps({**request, "plugins": plugin_paths(options.plugins)}).encode() + b"\n")
                process.stdin.flush()
            answer = _await(process, options.time_limit, update)
            if answer is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                raise _crash(process.returncode, printed)
        finally:
            with contextlib.suppress(OSError):
                process.stdin.close()  # ends a worker that sits behind a wrapper command, too
            process.kill()
            process.wait()
    if "error" in answer:
        what, evidence, remedy = answer["error"]
        raise ExportError(what, *evidence, remedy=remedy)
    return answer["result"]


def _await(process: subprocess.Popen[bytes], limit: float | None, update: Update) -> dict[str, Any] | None:
    """The worker's answer, or None if it ended without one."""
    messages: queue.Queue[dict[str, Any] | None] = queue.Queue()

    def read() -> None:
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                with contextlib.suppress(ValueError):  # a wrapper command may print before the worker starts
                    message = json.loads(line)
                    if isinstance(message, dict) and message.keys() & {"progress", "result", "error"}:
                        messages.put(message)
        messages.put(None)

    threading.Thread(target=read, daemon=True).start()
    start = time.monotonic()
    while limit is None or time.monotonic() - start < limit:
        try:
            message = messages.get(timeout=0.25)
        except queue.Empty:
            update(None)
            continue
        if message is None or "progress" not in message:
            return message
        update(message["progress"])
    raise TimedOut(
        f"TensorRT was stopped at its time limit of {limit:g} s.",
        remedy="Raise BuildOptions(time_limit=...), or shorten the build with a lower optimization_level.",
    )


def _crash(status: int | None, printed: IO[bytes]) -> ExportError:
    printed.seek(max(printed.seek(0, os.SEEK_END) - 4000, 0))
    tail = [line[:300] for line in printed.read().decode(errors="replace").splitlines() if line.strip()]
    # Drop the Python stack that follows a fatal error; the lines before it hold the cause.
    fatal = next((number for number, line in enumerate(tail) if line.startswith("Fatal Python error")), len(tail))
    tail = tail[: fatal + 1][-8:]
    signals = {-int(known): known.name for known in signal.Signals}
    cause = signals.get(status or 0, f"exit status {status}")
    if cause == "SIGKILL" or any("bad_alloc" in line for line in tail):
        what = f"TensorRT's process was ended by {cause}, most likely because memory ran out."
        return ExportError(what, *tail, remedy=LESS_MEMORY)
    return ExportError(
        f"TensorRT's process crashed with {cause}.",
        *tail,
        remedy="Check that the driver, CUDA and TensorRT versions belong together, or try another optimization_level.",
    )
