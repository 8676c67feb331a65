"""Converts each model with a dynamic batch through TensorRT-RTX, and prints a table.

python -m benchmarks.sweep [--models NAME ...] [--routes NAME ...]
"""

import argparse
import multiprocessing
import re
import tempfile
from pathlib import Path

import torch

from .models import MODELS
from .routes import BATCHES, ROUTES

CONVERTS = "converts"


def convert(name: str, route: str, outcome: Path) -> None:
    """Converts one model by one route, and writes "converts" or the error to `outcome`."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    with tempfile.TemporaryDirectory() as folder:
        try:
            ROUTES[route](model, [inputs(batch) for batch in BATCHES], Path(folder))
            text = CONVERTS
        except Exception as error:
            text = re.sub(r"\x1b\[[\d;]*m", "", f"{type(error).__name__}: {error}")
    outcome.write_text(text, encoding="utf-8")


def outcome_path(work: Path, name: str, route: str) -> Path:
    """Returns the file for the outcome of one model by one route."""
    return work / f"{name.replace('/', '.')}.{route}.txt"


def table(work: Path) -> str:
    """Returns the outcomes in `work` as a Markdown table, with a total for each route."""

    def cell(path: Path) -> str:
        return path.read_text(encoding="utf-8").splitlines()[0][:100] if path.exists() else "not tried"

    rows = [[name, *(cell(outcome_path(work, name, route)) for route in ROUTES)] for name in sorted(MODELS)]
    totals = [f"{column.count(CONVERTS)} of {len(MODELS)}" for column in list(zip(*rows))[1:]]
    rows = [["Model", *ROUTES], ["---"] * (1 + len(ROUTES)), *rows, ["All", *totals]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    """Converts each chosen model by each chosen route in a process of its own, and prints the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME", help=", ".join(MODELS))
    add("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    add("--work", type=Path, default=Path("out/sweep"), help="for each outcome in full; default: %(default)s")
    add("--resume", action="store_true", help="keep the outcomes that are there")
    add("--limit", type=int, default=900, help="seconds for one conversion; default: %(default)s")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        for route in arguments.routes:
            if (path := outcome_path(arguments.work, name, route)).exists() and arguments.resume:
                continue
            path.unlink(missing_ok=True)
            # A process for each, as an export can leave state in torch, and a build can crash.
            process = multiprocessing.get_context("fork").Process(target=convert, args=(name, route, path))
            process.start()
            process.join(arguments.limit)
            if not path.exists():
                path.write_text("out of time" if process.is_alive() else "the process crashed", encoding="utf-8")
            process.kill()
            print(f"{name}, {route}: {path.read_text(encoding='utf-8').splitlines()[0][:200]}", flush=True)
    print(table(arguments.work))


if __name__ == "__main__":
    main()
