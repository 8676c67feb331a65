"""Measures the time and memory of an fp16 export, apart from TensorRT's build. One model a process.

python -m benchmarks.export_cost resnet18|minilm [--length N]
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from torch2trtkit import BuildOptions, Export, export_engine

SENTENCES = ["An engine is built for one GPU.", "The cat slept on the warm windowsill for most of the afternoon."]


def resnet18() -> Callable[[Path], Export]:
    """Loads ResNet-18, and returns a function that exports it to a path."""
    from examples import resnet18

    model, images = resnet18.load(resnet18.default_photos())
    return lambda path: resnet18.export(model, images, path, BuildOptions(cache=False))


def minilm(length: int) -> Callable[[Path], Export]:
    """Loads MiniLM, and returns a function that exports it to a path for up to `length` tokens."""
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = AutoModel.from_pretrained(name)
    tokens = AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    axes = {key: {0: (1, 8, 32), 1: (1, 64, length)} for key in tokens}
    return lambda path: export_engine(
        model, (), path, kwargs=tokens, dynamic_axes=axes, precision="fp16", build=BuildOptions(cache=False)
    )


def main() -> None:
    """Exports one model, and prints the time without the build and this process's peak memory."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=["resnet18", "minilm"])
    parser.add_argument("--length", type=int, default=256, help="MiniLM's longest input; the model card's is 256")
    arguments = parser.parse_args()
    export = resnet18() if arguments.model == "resnet18" else minilm(arguments.length)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        result = export(Path(folder, "model.engine"))
        seconds = time.perf_counter() - start - result.report.seconds["build"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{result}\n\nWithout the build: {seconds:.1f} s, peak resident memory {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
