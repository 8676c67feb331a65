"""Times engines against PyTorch and the plain ONNX route, and writes results.json and results.md.

python -m benchmarks.peers [--models NAME ...] [--routes NAME ...]
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.timing import CALLS, ROUNDS
from examples.common.command import positive, script_parser

from . import assets, results, table
from .models import MODELS
from .results import Row
from .routes import ROUTES
from .schedule import measure
from .targets import ratios


def parse_arguments(words: list[str] | None) -> argparse.Namespace:
	"""Reads the options from `words`, or else from the command line."""
	parser = script_parser(__doc__)
	add = parser.add_argument
	add("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME", help=", ".join(MODELS))
	add("--routes", nargs="+", choices=ROUTES, default=list(ROUTES), metavar="NAME", help=", ".join(ROUTES))
	add("--assets", type=Path, default=Path("out"), help="for weights and photographs; default: %(default)s")
	add("--work", type=Path, default=Path("out/peers"), help="for engines, caches and results; default: %(default)s")
	add("--calls", type=positive, default=CALLS, help=f"the most in each of {ROUNDS} rounds; default: %(default)s")
	add("--jobs", type=positive, default=1, help="builds at once; above 1, they disturb each other's choice of kernels")
	add("--limit", type=positive, metavar="SECONDS", help="for the builds of a model, or with --jobs of all models")
	add("--compile-python", default=sys.executable, metavar="PYTHON", help="runs torch.compile; default: this one")
	mode = parser.add_mutually_exclusive_group().add_argument
	mode("--resume", action="store_true", help="keep the rows that are measured already")
	mode("--rebuild", action="store_true", help="build the chosen routes' engines again, with their timing caches")
	mode("--fetch", action="store_true", help="only put the pretrained weights and the photographs into --assets")
	mode("--report", action="store_true", help="only write the tables from results.json")
	return parser.parse_args(words)


def run(arguments: argparse.Namespace, path: Path) -> None:
	"""Measures the chosen routes of each chosen model, and replaces their rows in the results at `path`."""
	arguments.work.mkdir(parents=True, exist_ok=True)
	started = f"{time.strftime('%Y-%m-%d %H:%M:%S')}, --jobs {arguments.jobs}"
	models = list(dict.fromkeys(arguments.models))
	for group in [models] if arguments.jobs > 1 else [[model] for model in models]:
		rows = {(row.model, row.route): row for row in results.read(path)}
		kept = {key for key, row in rows.items() if arguments.resume and row.status == "measured"}
		keys = [(model, name) for model in group for name, route in ROUTES.items() if model in route.models]
		new = {key: Row(*key, run=started) for key in keys if key[1] in arguments.routes and key not in kept}
		for model, name in new:
			if arguments.rebuild and (engine := ROUTES[name].engine):
				(arguments.work / model / engine).unlink(missing_ok=True)
		if new:
			measure(list(new.values()), arguments, partial(save, path, list((rows | new).values())))


def save(path: Path, rows: list[Row]) -> None:
	"""Writes the results to `path`, with their tables."""
	results.write(path, rows, ratios(rows))
	report(path)


def report(path: Path) -> str:
	"""Writes the tables beside the results at `path`, and returns the tables."""
	rows = sorted(results.read(path), key=lambda row: list(MODELS).index(row.model))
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
