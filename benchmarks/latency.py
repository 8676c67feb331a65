"""Times one call at batch 1, Python included: the engine of examples.resnet18 against eager PyTorch.

python -m benchmarks.latency [--engine PATH] [PHOTO ...]
"""

import copy

from benchmarks.timing import compare_times
from examples import resnet18
from torch2trtkit import load_engine


def main() -> None:
    """Prints the engine's time with and without CUDA graphs, against PyTorch's in fp32 and fp16."""
    arguments = resnet18.parse_arguments(__doc__)
    model, images = resnet18.load(arguments.photos)
    model = model.cuda()
    x = images[:1].cuda()
    half = copy.deepcopy(model).half()
    x_half = x.half()
    engine = load_engine(arguments.engine)
    plain = load_engine(arguments.engine, max_graphs=0)
    compare_times(
        {"eager fp32": lambda: model(x), "eager fp16": lambda: half(x_half)},
        {"engine, max_graphs=0": lambda: plain(x), "engine": lambda: engine(x)},
    )


if __name__ == "__main__":
    main()
