"""Measures routes of one model in this process. It stops at a failure, which may have left CUDA unusable.

Its arguments are the results file, the assets folder, the calls in a round, the model and the routes.
"""

import platform
import re
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import torch

from . import results
from .measure import Reference, measure
from .models import MODELS
from .results import Row
from .routes import ROUTES
from .workload import NotAvailable


def environment() -> dict[str, str]:
    """Returns the GPU's name, and the versions of Python, torch and the TensorRT packages imported so far."""
    found = {"gpu": torch.cuda.get_device_name(), "python": platform.python_version(), "torch": str(torch.__version__)}
    loaded = (name for name in ("tensorrt", "tensorrt_rtx", "polygraphy") if name in sys.modules)
    return found | {name: sys.modules[name].__version__ for name in loaded}


def _reason(error: Exception) -> str:
    """Prints the traceback to standard error, and returns the error as one line without colours."""
    traceback.print_exception(error)
    return " ".join(re.sub(r"\x1b\[[\d;]*m", "", f"{type(error).__name__}: {error}").split())[:500]


def work(path: Path, assets: Path, calls: int, model: str, routes: list[str]) -> None:
    """Measures the routes in turn and adds a row for each to the results at `path`, up to the first that fails."""
    (folder := path.parent / model).mkdir(exist_ok=True)
    try:
        workload = MODELS[model](assets)
        reference = Reference(workload)
    except Exception as error:
        reason = f"the model did not load: {_reason(error)}"
        for route in routes:
            results.add(path, Row(model, route, note=reason))
        return
    for route in routes:
        # asked now, as CUDA may not answer after a failure
        row = Row(model, route)
        machine = environment()
        try:
            row = measure(row, ROUTES[route].prepare(workload, folder), reference, calls)
            machine = environment()
        except NotAvailable as error:
            row.status = "not available"
            row.note = str(error)
        except Exception as error:
            row.note = _reason(error)
        results.add(path, replace(row, environment=machine))
        print(f"{model} {route}: {f'{row.median_ms:.3f} ms' if row.median_ms else row.status}", flush=True)
        if row.status == "failed":
            return


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())
    work(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4], sys.argv[5:])
