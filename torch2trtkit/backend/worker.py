"""The worker process: reads one JSON request from standard input, and answers in JSON lines on standard output."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import sys
import threading
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ExportError, summarize
from . import library
from .builder import LESS_MEMORY, build
from .device import Runner, open_plan, stored_inputs
from .timing import measure


def main() -> None:
    # Libraries print to standard output, so the answers move to a private copy of it.
    answers, lock = os.fdopen(os.dup(1), "w", encoding="utf-8"), threading.Lock()
    os.dup2(2, 1)
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
    request = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def send(**message: Any) -> None:
        with lock:
            print(json.dumps(message), file=answers, flush=True)

    try:
        if request["task"] != "probe":
            _set_up(library.load(request["package"]), request)
        if request["task"] == "probe":
            send(result=_probe(request["package"]))
        elif request["task"] == "build":
            send(result=build(library.load(request["package"]), request, lambda *step: send(progress=step)))
        elif request["task"] == "time":
            send(result=measure(request))
        else:
            send(result=_run(request))
    except ExportError as error:
        send(error=[error.what, error.evidence, error.remedy])
    except MemoryError:
        send(error=["TensorRT ran out of memory.", [], LESS_MEMORY])
    except Exception as error:
        logged = list(library.load(request["package"]).log.errors)
        send(
            error=["TensorRT failed.", [summarize(error), *logged], "Check the driver, and free memory and disk space."]
        )
    sys.stdout.flush()
    os._exit(0)  # TensorRT's destructors can crash or hang at interpreter exit


def _set_up(loaded: library.Library, request: Mapping[str, Any]) -> None:
    if "log" in request:  # by lines, so that it outlasts a crash
        loaded.logger.file = open(request["log"], "a", buffering=1, encoding="utf-8", errors="replace")  # noqa: SIM115
    loaded.load_plugins(request["plugins"])


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _probe(package: str) -> dict[str, Any]:
    return asdict(library.load(package).environment())


def _run(request: Mapping[str, Any]) -> dict[str, Any]:
    """Runs the inputs stored in the request's folder, and stores the outputs there."""
    plan = open_plan(request)
    runner = Runner(plan)
    for number, profile in enumerate(request["profiles"]):
        runner.load(profile, stored_inputs(request, number))
        runner.enqueue()
        outputs = runner.outputs()
        np.savez(Path(request["folder"], f"out{number}.npz"), *(outputs[name] for name in plan.outputs))
    return {"outputs": plan.outputs}
