"""Converts random models with dynamic batch, height and width, and judges them on unseen inputs.

python -m benchmarks.random_models FIRST COUNT [--no-shrink] [--onnx TARGET]
"""

import textwrap
import time
from collections import Counter

import torch

from examples.common.command import script_parser

from .judge import judge, shrink
from .models import draw


def main() -> None:
	"""Prints a line for each seed, the lines and the error of each failure, and a total."""
	parser = script_parser(__doc__)
	parser.add_argument("first", type=int, help="the first seed")
	parser.add_argument("count", type=int, help="how many seeds")
	parser.add_argument("--no-shrink", action="store_true", help="print a failing model whole")
	parser.add_argument("--onnx", metavar="TARGET", help="build nothing, and export ONNX for this target, such as 8.5")
	arguments = parser.parse_args()
	torch.set_num_threads(1)
	verdicts: Counter[str] = Counter()
	for seed in range(arguments.first, arguments.first + arguments.count):
		start = time.perf_counter()
		lines = draw(seed)
		outcome = judge(lines, seed, arguments.onnx)
		verdicts[outcome.verdict] += 1
		summary = outcome.detail.splitlines()[0]
		print(f"{seed} {outcome.verdict} {time.perf_counter() - start:.1f} s: {summary}", flush=True)
		if outcome.verdict != "right":
			if not arguments.no_shrink:
				lines, outcome = shrink(lines, outcome, seed, arguments.onnx)
			print(textwrap.indent("\n".join([*lines, textwrap.indent(outcome.detail, "| ")]), "    "), flush=True)
	print(f"total {arguments.count}:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))


if __name__ == "__main__":
	main()
