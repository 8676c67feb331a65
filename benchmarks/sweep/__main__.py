"""Converts each model with dynamic shapes through TensorRT-RTX, and prints a table.

python -m benchmarks.sweep [--models NAME ...] [--route NAME] [--resume]
"""

import json
import subprocess
import tempfile
from pathlib import Path

import torch

import torch2trtkit
from examples.common.command import script_parser

from .models import MODELS
from .outcomes import convert, row, table
from .routes import ROUTES


def warm_up() -> None:
	"""Makes a first export, so that what it imports and caches is there in every fork."""
	torch.set_num_threads(1)  # a pool of threads does not survive a fork
	with tempfile.TemporaryDirectory() as folder:
		path = Path(folder, "model.onnx")
		torch2trtkit.export_onnx(
			torch.nn.Linear(2, 2), torch.rand(2, 2), path, samples=[torch.rand(3, 2)], target="rtx", progress=False
		)


def main() -> None:
	"""Converts the chosen models, saves the outcomes after each, and prints the table."""
	parser = script_parser(__doc__)
	add = parser.add_argument
	add("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME", help=", ".join(MODELS))
	add("--route", choices=ROUTES, default="ours", help="default: %(default)s")
	add("--results", type=Path, default=Path("out/sweep.json"), help="each outcome in full; default: %(default)s")
	add("--resume", action="store_true", help="skip the models that have an outcome")
	add("--limit", type=int, default=900, help="seconds for one conversion; default: %(default)s")
	arguments = parser.parse_args()
	path = arguments.results
	path.parent.mkdir(parents=True, exist_ok=True)
	results = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
	outcomes = results.setdefault(arguments.route, {})
	described = subprocess.run(["git", "describe", "--always", "--dirty"], capture_output=True, text=True)
	warm_up()
	for name in arguments.models:
		if name in outcomes and arguments.resume:
			continue
		outcomes[name] = convert(name, arguments.route, arguments.limit) | {"commit": described.stdout.strip()}
		(draft := path.with_suffix(".part")).write_text(json.dumps(results, indent=1), encoding="utf-8")
		draft.replace(path)
		print(row(name, outcomes[name]), flush=True)
	print(table(outcomes))


if __name__ == "__main__":
	main()
