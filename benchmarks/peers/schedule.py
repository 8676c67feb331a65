"""Hands a model's routes to worker processes, so that not even a crash in one route ends the run."""

import os
import subprocess
import sys
from pathlib import Path

from . import results
from .results import Row
from .routes import ROUTES


def run_model(path: Path, assets: Path, calls: int, model: str, routes: list[str], compile_python: str) -> None:
    """Adds a row to the results at `path` for each of `routes` that has none."""

    def pending() -> list[str]:
        done = {row.route for row in results.read(path) if row.model == model}
        return [route for route in routes if route not in done]

    while waiting := pending():
        batch = [route for route in waiting if route != "compile"] or waiting  # it goes last, and alone
        python = compile_python if batch == ["compile"] else sys.executable
        command = [python, "-m", f"{__package__}.worker", str(path), str(assets), str(calls), model, *batch]
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(path.parent.resolve() / "inductor"), **os.environ}
        try:
            ending = f"its process ended with status {subprocess.run(command, env=variables).returncode}"
        except OSError as error:
            ending = f"its process did not start: {error}"
        rows = results.read(path)
        left = [route for route in pending() if route in batch]
        if not left:
            continue
        last = rows[-1] if left != batch else None
        if last is None or last.status != "failed":  # the worker did not stop of its own accord
            results.add(path, last := Row(model, left.pop(0), note=ending))
        engine = ROUTES[last.route].engine
        for route in left:  # a build that has failed is not tried a second time
            if engine and ROUTES[route].engine == engine and not (path.parent / model / engine).exists():
                results.add(path, Row(model, route, note=f"{last.route} built no engine"))
