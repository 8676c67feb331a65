"""Four common models with seeded random weights. A tiny one has the same kinds of layer, and builds in seconds."""

from pathlib import Path

import torch
from torch import nn
from torchvision import models

from .pretrained import Classifier, Embedder
from .workload import DEVICE, Workload, fully_converted

_SIDES = {False: 224, True: 32}


def _images(network: nn.Module, batch: int, tiny: bool, **more: object) -> Workload:
    images = torch.randn(batch, 3, _SIDES[tiny], _SIDES[tiny])
    return fully_converted(_varied(Classifier(network)), (images.to(DEVICE),), **more)


@torch.no_grad()
def _varied(model: nn.Module) -> nn.Module:
    """Adds noise to parameters that start out near a constant. A zero head hides errors, and a zero bias is free."""
    for parameter in model.parameters():
        if parameter.max() - parameter.min() < 1e-4:
            parameter += 0.02 * torch.randn_like(parameter)
    return model.eval().to(DEVICE)


def resnet50(assets: Path, tiny: bool) -> Workload:
    """Returns ResNet-50 at batch 1. Our engine takes the README's batches of 1 to 32."""
    network = models.resnet50()
    if tiny:
        network.layer1 = network.layer2 = network.layer3 = network.layer4 = nn.Identity()
        network.fc = nn.Linear(64, 1000)
    # Untrained, its logits hardly depend on the image. So damp the branches, and fit the norms' statistics.
    for block in network.modules():
        if isinstance(block, models.resnet.Bottleneck):
            nn.init.constant_(block.bn3.weight, 0.2)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, _SIDES[tiny], _SIDES[tiny])], network)
    return _images(network, 1, tiny, dynamic_axes={"images": {0: (1, 8, 32)}})


def vit(assets: Path, tiny: bool) -> Workload:
    """Returns ViT-B/16 at batch 8."""
    return _images(models.VisionTransformer(32, 16, 1, 2, 64, 128) if tiny else models.vit_b_16(), 8, tiny)


def convnext(assets: Path, tiny: bool) -> Workload:
    """Returns ConvNeXt-T at batch 8. Its usual layer scale, 1e-6, would switch every block off."""
    blocks = [models.convnext.CNBlockConfig(32, None, 2)]
    network = models.ConvNeXt(blocks, layer_scale=0.2) if tiny else models.convnext_tiny(layer_scale=0.2)
    return _images(network, 8, tiny)


def bert(assets: Path, tiny: bool) -> Workload:
    """Returns BERT-base on 8 passages that are padded to 128 tokens."""
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 96, "intermediate_size": 128, "num_hidden_layers": 1} if tiny else {}
    model = _varied(Embedder(BertModel(BertConfig(**sizes), add_pooling_layer=False)))
    mask = (torch.arange(128) < torch.arange(128, 64, -8)[:, None]).long()
    return fully_converted(model, ((torch.randint(1000, 30000, (8, 128)) * mask).to(DEVICE), mask.to(DEVICE)))
