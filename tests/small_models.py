"""Ordinary models at a size for tests. Each function returns one with a batch of two for it."""

import torch
import torchvision
from helpers import Net, convnet
from torch import nn

from torch2trtkit.modules import NMS

TOKENS = {name: {0: (1, 2, 4), 1: (2, 7, 16)} for name in ("input_ids", "attention_mask")}


class Encoder(nn.Module):
	def __init__(self, body):
		super().__init__()
		self.body = body
		self.eval()

	def forward(self, input_ids, attention_mask):
		return self.body(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def bert(attention="sdpa", layers=2):
	from transformers import BertConfig, BertModel

	sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "initializer_range": 0.3}
	config = BertConfig(**sizes, num_hidden_layers=layers, num_attention_heads=2, attn_implementation=attention)
	mask = (torch.arange(7) < torch.tensor([[4], [7]])).long()
	return Encoder(BertModel(config)), (torch.randint(1, 50, (2, 7)), mask)


def cnn():
	return Net(lambda m, x: m.body(nn.functional.pad(x, (1, 0, 2, 0))), body=convnet()), (torch.randn(2, 3, 16, 16),)


def vit():
	body = torchvision.models.VisionTransformer(16, 8, 1, 2, 8, 16, num_classes=3)
	nn.init.normal_(body.heads.head.weight)
	return Net(lambda m, x: m.body(x), body=body), (torch.randn(2, 3, 16, 16),)


def attention():
	def attend(m, x):
		return m.layer(x, x, x, key_padding_mask=x[..., 0] > 9)[0]

	return Net(attend, layer=nn.MultiheadAttention(8, 2, batch_first=True)), (torch.randn(2, 5, 8),)


def lstm():
	layer = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True)
	return Net(lambda m, x: m.layer(x)[0][:, -1], layer=layer), (torch.randn(2, 5, 8),)


def yolo():
	def detect(m, x):
		y = m.head(x)
		batch, _, height, width = y.shape
		y = y.view(batch, 2, 7, height, width).permute(0, 1, 3, 4, 2).sigmoid()
		grid = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1)
		boxes = torch.cat([(y[..., :2] + grid) * 8, y[..., 2:4] * 20], -1)
		return m.nms(boxes.reshape(batch, -1, 4), y[..., 4:].reshape(batch, -1, 3))

	nms = NMS(0.5, 0.6, 5, box_format="cxcywh", max_candidates=64, max_rounds=4)
	return Net(detect, head=nn.Conv2d(3, 14, 5, 4, 2), nms=nms), (torch.randn(2, 3, 16, 16),)
