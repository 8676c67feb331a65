"""Four common models with seeded random weights."""

from pathlib import Path

import torch
from torch import nn
from torchvision import models

from .pretrained import Classifier, Embedder
from .workload import DEVICE, Workload, fully_converted


def _images(network: nn.Module, batch: int, **more: object) -> Workload:
	images = torch.randn(batch, 3, 224, 224)
	return fully_converted(_varied(Classifier(network)), (images.to(DEVICE),), **more)


@torch.no_grad()
def _varied(model: nn.Module) -> nn.Module:
	"""Adds noise to parameters that start out near a constant. A zero head hides errors, and a zero bias is free."""
	for parameter in model.parameters():
		if parameter.max() - parameter.min() < 1e-4:
			parameter += 0.02 * torch.randn_like(parameter)
	return model.eval().to(DEVICE)


def resnet50(assets: Path) -> Workload:
	"""Returns ResNet-50 at batch 1. Our engine takes the README's batches of 1 to 32."""
	network = models.resnet50()
	# Untrained, its logits hardly depend on the image. So damp the branches, and fit the norms' statistics.
	for block in network.modules():
		if isinstance(block, models.resnet.Bottleneck):
			nn.init.constant_(block.bn3.weight, 0.2)
	torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], network)
	return _images(network, 1, dynamic_axes={"images": {0: (1, 8, 32)}})


def vit(assets: Path) -> Workload:
	"""Returns ViT-B/16 at batch 8."""
	return _images(models.vit_b_16(), 8)


def convnext(assets: Path) -> Workload:
	"""Returns ConvNeXt-T at batch 8. Its usual layer scale, 1e-6, would switch every block off."""
	return _images(models.convnext_tiny(layer_scale=0.2), 8)


def bert(assets: Path) -> Workload:
	"""Returns BERT-base on 8 passages that are padded to 128 tokens."""
	from transformers import BertConfig, BertModel

	model = _varied(Embedder(BertModel(BertConfig(), add_pooling_layer=False)))
	mask = (torch.arange(128) < torch.arange(128, 64, -8)[:, None]).long()
	return fully_converted(model, ((torch.randint(1000, 30000, (8, 128)) * mask).to(DEVICE), mask.to(DEVICE)))
