"""ResNet-50 and all-MiniLM-L6-v2."""

from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils.data import DataLoader

from benchmarks.crops import Crops
from benchmarks.export_cost import SENTENCES
from torch2trtkit import Metric

from . import assets
from .workload import DEVICE, Workload, fully_converted

CALIBRATION_CROPS = 256
HELD_OUT_CROPS = 1024
PASSAGES = 8
TOKENS = 128


class Classifier(nn.Module):
	"""A classifier with a tuple for its result, as the routes expect."""

	def __init__(self, network: nn.Module) -> None:
		super().__init__()
		self.network = network

	def forward(self, images: Tensor) -> tuple[Tensor]:
		"""Returns the logits, [B, classes], in a tuple."""
		return (self.network(images),)


class Embedder(nn.Module):
	"""A sentence embedding: the mean of the encoder's tokens that are not padding, at unit length."""

	def __init__(self, encoder: nn.Module) -> None:
		super().__init__()
		self.encoder = encoder

	def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
		"""Takes ids and a mask, each [B, tokens], to embeddings, [B, width], in a tuple."""
		states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
		weights = attention_mask[..., None].to(states.dtype)
		return (nn.functional.normalize((states * weights).sum(1) / weights.sum(1)),)


def resnet50(folder: Path, batch: int, name: str = "resnet50") -> Workload:
	"""Returns the workload of ResNet-50 on crops. Half of the photographs are held out from every export."""
	import timm

	network = timm.create_model(assets.RESNETS[name])
	network.load_state_dict(load_file(assets.resnet50(folder, name)))
	photos = assets.photos(folder)
	seen = photos[: len(photos) // 2]
	unseen = photos[len(photos) // 2 :]

	def batches(sources: list[Path], count: int, seed: int) -> DataLoader[Tensor]:
		return DataLoader(Crops(sources, count, seed), batch, collate_fn=lambda crops: torch.stack(crops).to(DEVICE))

	return fully_converted(
		Classifier(network).eval().to(DEVICE),
		tuple(batches(seen, batch, 0)),
		samples=batches(seen, batch, 1),
		calibration=batches(seen, CALIBRATION_CROPS, 2),
		held_out=batches(unseen, HELD_OUT_CROPS, 3) if batch > 1 else (),
		new_crops=batches(seen, HELD_OUT_CROPS, 4) if batch > 1 else (),
	)


def agreement(expected: tuple[Tensor], actual: tuple[Tensor]) -> Tensor:
	"""Returns the fraction of images whose top-1 class is the same on both sides."""
	return (expected[0].argmax(1) == actual[0].argmax(1)).float().mean()


def resnet50_metric(folder: Path, batch: int, name: str = "resnet50") -> Workload:
	"""Returns the workload of ResNet-50 whose int8 export must keep 98% of the top-1 classes."""
	return replace(resnet50(folder, batch, name), int8_metric=Metric(agreement, at_least=0.98))


def minilm(folder: Path) -> Workload:
	"""Returns the workload of MiniLM on a batch of padded passages."""
	from transformers import AutoModel, AutoTokenizer

	path = assets.minilm(folder)
	passages = [" ".join((SENTENCES * PASSAGES)[start : 2 * start + 1]) for start in range(PASSAGES)]
	tokenize = AutoTokenizer.from_pretrained(path)
	tokens = tokenize(passages, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt")
	model = Embedder(AutoModel.from_pretrained(path)).float().eval().to(DEVICE)
	return fully_converted(model, (tokens["input_ids"].to(DEVICE), tokens["attention_mask"].to(DEVICE)))
