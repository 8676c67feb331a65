"""Exports the detector, with decoding and NMS inside, to an engine for batches of 1 to 8.

python -m examples.yolov4tiny.export [--weights PATH] [--data FOLDER | --images PATH...] [--engine PATH]
"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image

from torch2trtkit import Export, ExportError, export_engine, export_onnx
from torch2trtkit.modules import NMS

from ..common.command import run, user_path
from ..common.errors import InputError
from ..common.files import visible_files
from ..common.pictures import open_image
from . import command
from .folder import IMAGES, Folder
from .images import as_input, to_square
from .model import Detector, YoloV4Tiny
from .runner import DEVICE
from .weights import is_darknets, load_weights

FORMS = ("auto", "plugin", "plain")
BATCH = (1, 4, 8)


def export(
    network: YoloV4Tiny,
    pictures: Sequence[Image.Image],
    path: Path,
    form: str,
    precision: str = "fp16",
    target: str | None = None,
) -> Export:
    """Exports the detector with NMS in that `form`, and verifies it on `pictures`.

    A `path` that ends in .onnx gets no engine.
    """
    images = as_input([to_square(picture, network.size, network.stretches) for picture in pictures]).to(DEVICE)
    return (export_onnx if path.suffix == ".onnx" else export_engine)(
        Detector(network, form=form).to(DEVICE),
        images[:1],
        path,
        samples=[images],
        dynamic_axes={"images": {0: BATCH}},
        precision=precision,
        target=target,
    )


def held_out_pictures(folder: Folder) -> list[Image.Image]:
    """Returns the largest batch of held-out images, labelled ones first."""
    chosen = sorted(folder.held_out, key=lambda sample: not sample.labels)[: BATCH[2]]
    return [open_image(sample.image) for sample in chosen]


def _pictures_at(paths: Sequence[Path]) -> list[Image.Image]:
    files: list[Path] = []
    for path in paths:
        files += [file for file in visible_files(path) if file.suffix.lower() in IMAGES] if path.is_dir() else [path]
    if not files:
        raise InputError(f"there are no images in {paths[0]}.")
    return [open_image(file) for file in files[: BATCH[2]]]


def _photographs() -> list[Image.Image]:
    """A person, a cat and a cup, which come with scikit-image, and which COCO's weights know."""
    from skimage import data

    return [Image.fromarray(read()) for read in (data.astronaut, data.chelsea, data.coffee)]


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
    parser.add_argument("--images", type=user_path, nargs="+", help="files or folders to verify on, with no labels")
    parser.add_argument("--nms", choices=FORMS, default="auto", help="default: %(default)s")
    parser.add_argument("--precision", choices=("fp16", "fp32"), default="fp16", help="default: %(default)s")
    parser.add_argument("--target", help="such as 10.3 or jetpack-4.6; default: the installed TensorRT")
    arguments = parser.parse_args()
    if arguments.images or (is_darknets(arguments.weights) and not arguments.data):
        network = load_weights(arguments.weights, arguments.cfg, arguments.names)
        pictures = _pictures_at(arguments.images) if arguments.images else _photographs()
    else:
        network, folder = command.load(arguments)
        pictures = held_out_pictures(folder)
    path = arguments.engine or arguments.weights.parent / f"{arguments.nms}.engine"
    print(export(network, pictures, path, arguments.nms, arguments.precision, arguments.target))


if __name__ == "__main__":
    run(main)
