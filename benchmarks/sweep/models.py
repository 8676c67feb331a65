"""The architectures, by name. Each gives a model and a function from a batch size to its arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

ModelAndInputs = tuple[nn.Module, Callable[[int], tuple[Tensor, ...]]]


def _noise(*shapes: tuple[int, ...]) -> Callable[[int], tuple[Tensor, ...]]:
    return lambda batch: tuple(torch.randn(batch, *shape) for shape in shapes)


def _tokens(batch: int) -> tuple[Tensor, ...]:
    lengths = 24 - 5 * torch.arange(batch)
    return torch.randint(1000, 2000, (batch, 24)), (torch.arange(24) < lengths[:, None]).long()


@torch.no_grad()
def _reinitialized(model: nn.Module, inputs: Callable[[int], tuple[Tensor, ...]]) -> ModelAndInputs:
    """Gives random values to parameters that are zero, and fits batch normalization's statistics.

    Fresh models have layers of zeros, or activations that fade, and any graph would match their outputs.
    """
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.normal_(std=0.02)
    norms = [module for module in model.eval().modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 0.9
    if norms:
        model(*inputs(4))
    return model.eval(), inputs


def _torchvision(name: str, *shapes: tuple[int, ...], **options: Any) -> ModelAndInputs:
    return _reinitialized(torchvision.models.get_model(name, **options), _noise(*shapes))


def _timm(name: str, side: int) -> ModelAndInputs:
    return _reinitialized(timm.create_model(name), _noise((3, side, side)))


def _pretrained(name: str, inputs: Callable[..., Any], kind: str = "AutoModel", part: str = "") -> ModelAndInputs:
    return getattr(transformers, kind).from_pretrained(name).get_submodule(part).float().eval(), inputs


_CLASSIFIERS = {
    "alexnet": 224, "convnext_tiny": 128, "densenet121": 96, "efficientnet_b0": 128, "googlenet": 128,
    "inception_v3": 139, "mnasnet0_5": 128, "mobilenet_v2": 128, "mobilenet_v3_small": 128, "regnet_y_400mf": 128,
    "resnext50_32x4d": 128, "shufflenet_v2_x0_5": 128, "squeezenet1_1": 128, "swin_t": 128, "vit_b_32": 224,
}  # fmt: skip
_TIMM = {
    "coatnet_nano_rw_224": 224, "edgenext_xx_small": 128, "eva02_tiny_patch14_224": 224, "ghostnet_050": 128,
    "levit_128s": 224, "mixer_s32_224": 224, "mobilevit_xxs": 160, "nf_regnet_b0": 128, "poolformer_s12": 128,
    "pvt_v2_b0": 128, "resnest14d": 128, "tf_efficientnet_lite0": 128, "xcit_nano_12_p16_224": 224,
}  # fmt: skip
_SEGMENTERS = ("deeplabv3_mobilenet_v3_large", "fcn_resnet50", "lraspp_mobilenet_v3_large")
_NEEDS_INIT = {"googlenet": {"init_weights": False}, "inception_v3": {"init_weights": False}}
_PRETRAINED = {
    "bert": ("google-bert/bert-base-uncased", _tokens),
    "detr": ("facebook/detr-resnet-50", _noise((3, 160, 192)), "AutoModelForObjectDetection"),
    "dinov2": ("facebook/dinov2-small", _noise((3, 112, 112))),
    "vit": ("google/vit-base-patch16-224", _noise((3, 224, 224)), "AutoModelForImageClassification"),
    "wav2vec2": ("facebook/wav2vec2-base-960h", _noise((8000,)), "AutoModelForCTC"),
    "whisper-encoder": ("openai/whisper-tiny", _noise((80, 3000)), "AutoModel", "encoder"),
}

MODELS: dict[str, Callable[[], ModelAndInputs]] = {
    **{f"transformers/{name}": partial(_pretrained, *how) for name, how in _PRETRAINED.items()},
    "torchvision/raft_small": partial(_torchvision, "raft_small", (3, 128, 128), (3, 128, 128)),
    "torchvision/r2plus1d_18": partial(_torchvision, "r2plus1d_18", (3, 8, 64, 64)),
    "torchvision/s3d": partial(_torchvision, "s3d", (3, 16, 224, 224)),
    **{f"torchvision/{n}": partial(_torchvision, n, (3, 128, 128), weights_backbone=None) for n in _SEGMENTERS},
    **{f"timm/{name}": partial(_timm, name, side) for name, side in _TIMM.items()},
    **{
        f"torchvision/{name}": partial(_torchvision, name, (3, side, side), **_NEEDS_INIT.get(name, {}))
        for name, side in _CLASSIFIERS.items()
    },
}
