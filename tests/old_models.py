"""Small models of the kinds that users of TensorRT 7.0 to 8.4 have reported failures with."""

import torch
import torch.nn.functional as F
from helpers import Net, Pair
from nms_cases import scene
from torch import nn

from torch2trtkit import Axis
from torch2trtkit.modules import NMS, pad_to_multiple, scale_size

IMAGES = {"x": {0: (1, 2, 4), 2: (8, 16, 40), 3: (8, 12, 33)}}


def reidentification():
	def forward(m, x):
		features = m.body(x)
		pooled = features[:, :, 1:].clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3)
		return F.normalize(m.embed(pooled))

	body = nn.Sequential(
		*(nn.Conv2d(3, 8, 7, 2, 3), nn.InstanceNorm2d(8, affine=True), nn.ReLU6(), nn.MaxPool2d(3, 2, 1)),
		*(nn.Conv2d(8, 8, 3), nn.InstanceNorm2d(8), nn.Hardswish()),
	)
	return Net(forward, body=body, embed=nn.Linear(8, 4)), torch.randn(1, 3, 256, 128), {"x": {0: (1, 1, 2)}}


def segmentation():
	def forward(m, x):
		features = m.stem(x)
		size = features.shape[2:]
		levels = [F.interpolate(pool(features), size, mode="bilinear", align_corners=True) for pool in m.pyramid]
		logits = m.head(torch.cat([features, *levels], 1))
		return F.interpolate(logits, x.shape[2:], mode="bilinear").softmax(1)

	pyramid = nn.ModuleList(nn.Sequential(nn.AdaptiveAvgPool2d(bins), nn.Conv2d(8, 2, 1)) for bins in (1, 2, 3, 6))
	model = Net(forward, stem=nn.Conv2d(3, 8, 3, 4, 1), pyramid=pyramid, head=nn.Conv2d(16, 5, 1))
	return model, torch.randn(1, 3, 48, 72), {"x": {0: (1, 1, 3)}}


def decoder():
	def forward(m, x):
		x = m.smooth(m.nearest(x))
		return F.interpolate(x, scale_size(x.shape[2:], 0.5), mode="bilinear")

	model = Net(forward, nearest=nn.Upsample(scale_factor=2), smooth=nn.Upsample(scale_factor=2, mode="bilinear"))
	return model, torch.randn(1, 2, 16, 12), IMAGES


def grid():
	"""A YOLO head's grid, whose expand(-1, ...) is the usual source of a Where on sizes."""

	def forward(m, x):
		batch, _, height, width = x.shape
		columns = torch.arange(width, dtype=x.dtype).view(1, 1, 1, -1).expand(batch, -1, height, -1)
		return (x.sigmoid() + columns).repeat(1, 2, 1, 1)[:, :, 1:, -3:], x.flatten(2)[:, -1]

	return Net(forward), torch.randn(1, 2, 16, 12), IMAGES


def halving():
	def forward(m, x):
		batch, channels, height, width = x.shape
		x = x[:, :, : height // 2 * 2, : width // 2 * 2].reshape(batch, channels, height // 2, 2, width // 2, 2)
		return F.pad(pad_to_multiple(x.mean((3, 5)), 4), (1, 2, 2, 1), mode="reflect")

	return Net(forward), torch.randn(1, 2, 16, 12), IMAGES


def attention():
	def forward(m, x):
		query, key, value = m.project(m.norm(x)).chunk(3, 2)
		mixed = F.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None])[:, 0]
		return F.gelu(mixed).sum(1).topk(3, largest=False).values

	model = Net(forward, norm=nn.LayerNorm(8), project=nn.Linear(8, 24))
	return model, torch.randn(2, 5, 8), {"x": {0: (1, 2, 4), 1: (2, 5, 9)}}


def detector():
	sizes = {0: Axis(1, 2, 3, name="batch"), 1: Axis(1, 40, 60, name="boxes")}
	nms = NMS(form="plain", max_candidates=200, return_indices=True)
	return Pair(lambda m, x, y: m.nms(x, y), nms=nms), scene(0), {"x": sizes, "y": sizes}


MODELS = {make.__name__: make for make in (reidentification, segmentation, decoder, grid, halving, attention, detector)}
