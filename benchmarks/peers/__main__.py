"""Times engines against PyTorch and the plain ONNX route, and writes results.json, results.md and results.svg.

python -m benchmarks.peers [--models NAME ...] [--routes NAME ...]
"""

import argparse
import sys
from pathlib import Path

import torch

from benchmarks.timing import CALLS, ROUNDS
from examples.common.command import positive

from . import assets, chart, results, table
from .models import MODELS
from .routes import ROUTES
from .schedule import run_model


def parse_arguments(words: list[str] | None) -> argparse.Namespace:
    """Reads the options from `words`, or else from the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME", help=", ".join(MODELS))
    add("--routes", nargs="+", choices=ROUTES, default=list(ROUTES), metavar="NAME", help=", ".join(ROUTES))
    add("--assets", type=Path, default=Path("out"), help="for weights and photographs; default: %(default)s")
    add("--work", type=Path, default=Path("out/peers"), help="for engines, caches and results; default: %(default)s")
    add("--calls", type=positive, help=f"in each of {ROUNDS} rounds; default: {CALLS}, or 32 for fasterrcnn")
    add("--compile-python", default=sys.executable, metavar="PYTHON", help="runs torch.compile; default: this one")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--resume", action="store_true", help="keep the rows that are measured already")
    mode("--rebuild", action="store_true", help="build the chosen routes' engines again, with their timing caches")
    mode("--fetch", action="store_true", help="only put the pretrained weights and the photographs into --assets")
    mode("--report", action="store_true", help="only write the table and the chart from results.json")
    return parser.parse_args(words)


def run(arguments: argparse.Namespace, path: Path) -> None:
    """Measures the chosen routes of each chosen model, and replaces their rows in the results at `path`."""
    arguments.work.mkdir(parents=True, exist_ok=True)
    for model in dict.fromkeys(arguments.models):
        routes = [name for name, route in ROUTES.items() if name in arguments.routes and model in route.models]
        for name in routes:
            if arguments.rebuild and (engine := ROUTES[name].engine):
                (arguments.work / model / engine).unlink(missing_ok=True)
        rows = results.read(path)
        chosen = [row for row in rows if row.model == model and row.route in routes]
        again = [row for row in chosen if not (arguments.resume and row.status == "measured")]
        results.write(path, [row for row in rows if row not in again])
        calls = arguments.calls or (32 if model == "fasterrcnn" else CALLS)
        run_model(path, arguments.assets, calls, model, routes, arguments.compile_python)
        report(path)


def report(path: Path) -> str:
    """Writes the table and the chart beside the results at `path`, and returns the table."""
    rows = sorted(results.read(path), key=lambda row: (list(MODELS).index(row.model), list(ROUTES).index(row.route)))
    path.with_suffix(".svg").write_text(chart.svg(rows), encoding="utf-8")
    path.with_suffix(".md").write_text(text := table.markdown(rows), encoding="utf-8")
    return text


def main(words: list[str] | None = None) -> None:
    """Fetches the assets, or measures and reports, as the options say."""
    arguments = parse_arguments(words)
    path = arguments.work / "results.json"
    if arguments.fetch:
        for name in assets.RESNETS:
            assets.resnet50(arguments.assets, name)
        for fetch in (assets.minilm, assets.photos):
            fetch(arguments.assets)
        return
    if arguments.report and not path.exists():
        sys.exit(f"error: there is no {path}.")
    if not (arguments.report or torch.cuda.is_available()):
        sys.exit("error: the benchmark needs an NVIDIA GPU and a CUDA build of torch.")
    if not arguments.report:
        run(arguments, path)
    print(report(path))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
