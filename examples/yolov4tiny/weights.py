"""The weights file: a state dict, with the class names and the input size."""

import os
from pathlib import Path

import torch

from .errors import InputError
from .model import YoloV4Tiny

_FORMAT = 1


def save_weights(network: YoloV4Tiny, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    state = {key: tensor.cpu().contiguous() for key, tensor in network.state_dict().items()}
    torch.save({"format": _FORMAT, "names": network.names, "size": network.size, "state_dict": state}, f"{path}.new")
    os.replace(f"{path}.new", path)


def load_weights(path: Path) -> YoloV4Tiny:
    if not path.is_file():
        raise InputError(f"there are no weights at {path}. Train first, or pass --weights.")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["format"] != _FORMAT:
            raise ValueError(f"it has format {saved['format']}")
        network = YoloV4Tiny(saved["names"], saved["size"])
        network.load_state_dict(saved["state_dict"])
    except Exception as error:
        raise InputError(f"{path} is not a weights file of this example: {error!r:.200}") from error
    return network.eval()
