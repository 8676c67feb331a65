"""Times a build of a ResNet, a refit of it with new weights, and an export that the cache serves. Needs a GPU.

python -m benchmarks.refit [--depth 18|50] [--python COMMAND]
"""

import tempfile
import time
from pathlib import Path

import torch
import torchvision

from examples.common.command import script_parser
from torch2trtkit import BuildOptions, export_engine


def main() -> None:
	"""Exports three times, which builds, refits and reads the cache, and prints the time of each."""
	parser = script_parser(__doc__)
	parser.add_argument("--python", help="the Python that has TensorRT; default: this one")
	parser.add_argument("--depth", type=int, choices=[18, 50], default=50)
	arguments = parser.parse_args()
	images = torch.randn(1, 3, 224, 224)
	with tempfile.TemporaryDirectory() as folder:
		options = BuildOptions(
			python=arguments.python, refittable=True, cache=Path(folder, "cache"), timing_cache=False
		)
		for seed in (0, 1, 1):
			torch.manual_seed(seed)
			model = torchvision.models.get_model(f"resnet{arguments.depth}")
			start = time.perf_counter()
			export = export_engine(model, images, Path(folder, "model.engine"), precision="fp16", build=options)
			whole = time.perf_counter() - start
			report = export.report
			print(f"{report.origin}: {report.seconds['build']:.1f} s, the whole export {whole:.1f} s, {export.status}")


if __name__ == "__main__":
	main()
