"""Exports the detector, with decoding and NMS inside, to an engine for batches of 1 to 8.

python -m examples.yolov4tiny.export [--data FOLDER] [--nms plugin|plain] [--engine PATH]
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from torch2trtkit import Export, ExportError, export_engine, export_onnx
from torch2trtkit.modules import NMS

from ..common.command import run, user_path
from ..common.errors import InputError
from ..common.pictures import open_image
from . import command
from .folder import Folder
from .images import as_input, letterbox
from .model import Detector, YoloV4Tiny
from .runner import DEVICE

FORMS = ("auto", "plugin", "plain")
BATCH = (1, 4, 8)


def export(
    network: YoloV4Tiny, folder: Folder, path: Path, form: str, precision: str = "fp16", target: str | None = None
) -> Export:
    """Exports the detector with NMS in that `form`, and verifies it on held-out images, labelled ones first.

    A `path` that ends in .onnx gets no engine.
    """
    chosen = sorted(folder.held_out, key=lambda sample: not sample.labels)[: BATCH[2]]
    images = as_input([letterbox(open_image(sample.image), network.size) for sample in chosen]).to(DEVICE)
    return (export_onnx if path.suffix == ".onnx" else export_engine)(
        Detector(network, form=form).to(DEVICE),
        images[:1],
        path,
        samples=[images],
        dynamic_axes={"images": {0: BATCH}},
        precision=precision,
        target=target,
    )


def require_plugin() -> None:
    """Raises unless the installed TensorRT takes NMS as a plugin. Exporting NMS alone tells that in seconds."""
    candidates = torch.tensor([[[0.0, 0, 1, 1]]]), torch.ones(1, 1, 1)
    with TemporaryDirectory() as folder:
        try:
            export_onnx(NMS(form="plugin").eval(), candidates, Path(folder) / "nms.onnx")
        except ExportError as error:
            raise InputError(f"{error.what} Leave `plugin` out of --nms.") from error


def main() -> None:
    """Exports the weights that the command line names, and prints the report."""
    parser = command.new_parser(__doc__, "data", "weights")
    parser.add_argument(
        "--engine", type=user_path, help="default: NMS.engine beside the weights; .onnx stops at that file"
    )
    parser.add_argument("--nms", choices=FORMS, default="auto", help="default: %(default)s")
    parser.add_argument("--precision", choices=("fp16", "fp32"), default="fp16", help="default: %(default)s")
    parser.add_argument("--target", help="such as 10.3 or jetpack-4.6; default: the installed TensorRT")
    arguments = parser.parse_args()
    network, folder = command.load(arguments)
    path = arguments.engine or arguments.weights.parent / f"{arguments.nms}.engine"
    print(export(network, folder, path, arguments.nms, arguments.precision, arguments.target))


if __name__ == "__main__":
    run(main)
