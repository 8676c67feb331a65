"""Times Faster R-CNN at 800 x 1216, from a list of images to a list of results, and measures the engine's memory.

python -m benchmarks.fasterrcnn ENGINE
"""

from functools import partial
from pathlib import Path

import torch
from torchvision.transforms.functional import to_tensor

from benchmarks.timing import compare_times
from examples.common.command import run
from examples.fasterrcnn import command
from torch2trtkit import load_engine


def memory_in_use() -> float:
    """Returns the memory in use on the whole GPU, in GB."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 1e9


def main() -> None:
    """Prints the engine's memory, and its time against PyTorch's at batches 1 and 4."""
    parser = command.new_parser(__doc__, "data", "weights")
    parser.add_argument("engine", type=Path)
    arguments = parser.parse_args()
    trained, folder = command.load(arguments)
    busiest = sorted(folder.held_out, key=lambda sample: -len(sample.objects))[:8]
    images = [to_tensor(sample.open().resize((1216, 800))).cuda() for sample in busiest]

    before = memory_in_use()
    engine = load_engine(arguments.engine)
    model = trained.model
    for batch in (1, 4, 8):
        for _ in range(3):  # the second call captures a CUDA graph
            engine(images[:batch])
        print(f"the engine takes {memory_in_use() - before:.2f} GB once it has run batch {batch}")

    with torch.inference_mode():
        found = [len(runner(images[:1])[0]["boxes"]) for runner in (engine, model)]
    classes = model.roi_heads.box_predictor.cls_score.out_features
    proposals = model.rpn.post_nms_top_n()
    print(f"{classes} classes, {proposals} proposals; the engine finds {found[0]} objects, and PyTorch {found[1]}")
    for batch in (1, 4):
        print(f"batch {batch}")
        eager = partial(model, images[:batch])
        baselines = {"eager fp32": eager, "eager autocast": torch.autocast("cuda")(eager)}
        compare_times(baselines, {"engine": partial(engine, images[:batch])}, count=32 // batch)


if __name__ == "__main__":
    run(main)
