"""Times a build of ResNet-18, a refit of it with new weights, and an export that the cache serves. Needs a GPU.

python -m benchmarks.refit [--python COMMAND]
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
import torchvision

from torch2trtkit import BuildOptions, export_engine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", help="the Python that has TensorRT; default: this one")
    python, images = parser.parse_args().python, torch.randn(1, 3, 224, 224)
    with tempfile.TemporaryDirectory() as folder:
        options = BuildOptions(python=python, refittable=True, cache=Path(folder, "cache"), timing_cache=False)
        for seed in (0, 1, 1):
            torch.manual_seed(seed)
            model, start = torchvision.models.resnet18(), time.perf_counter()
            export = export_engine(model, images, Path(folder, "model.engine"), precision="fp16", build=options)
            whole, report = time.perf_counter() - start, export.report
            print(f"{report.origin}: {report.seconds['build']:.1f} s, the whole export {whole:.1f} s, {export.status}")


if __name__ == "__main__":
    main()
