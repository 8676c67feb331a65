"""The weights file: a state dict, with the class names and the input size."""

from pathlib import Path

from ..common.weights import opened_weights, write_weights
from .model import YoloV4Tiny

_FORMAT = 1


def save_weights(network: YoloV4Tiny, path: Path) -> None:
    """Saves the network's weights with its class names and input size."""
    write_weights(network, path, _FORMAT, names=network.names, size=network.size)


def load_weights(path: Path) -> YoloV4Tiny:
    """Builds the network that `save_weights` saved, on the CPU and in eval mode."""
    with opened_weights(path, _FORMAT) as saved:
        network = YoloV4Tiny(saved["names"], saved["size"])
        network.load_state_dict(saved["state_dict"])
    return network.eval()
