"""Which int64 inputs are read as numbers, in graphs that were lowered for a TensorRT with no int64."""

import onnx_ir as ir
import pytest
import torch
from helpers import Pair, slow
from small_models import TOKENS, bert
from torch import nn

from torch2trtkit import export_onnx
from torch2trtkit.graph.wide_integers import inputs_read_as_numbers

LOWEST = torch.finfo(torch.float32).min


def inverted_mask(m, x, ids):
	inverted = 1.0 - ids[:, None].expand(-1, 2, -1).float()
	return x[:, None] + inverted.masked_fill(inverted.bool(), LOWEST)


HARMLESS = {
	"embedding": lambda m, x, ids: m.table(ids[:, 1:].T),
	"offset": lambda m, x, ids: m.table(ids * 2 + 1),
	"gather": lambda m, x, ids: x.gather(1, ids),
	"index": lambda m, x, ids: x[ids, ids],
	"padding": lambda m, x, ids: m.table(ids) * (ids != 3)[..., None],
	"bool": lambda m, x, ids: torch.where(ids.bool(), x, 0),
	"equal": lambda m, x, ids: x.masked_fill(ids == 0, -1),
	"additive": lambda m, x, ids: x + (1.0 - ids.float()) * LOWEST,
	"inverted": inverted_mask,
	"shape": lambda m, x, ids: x + torch.ones_like(ids),
}
NUMBERS = {
	"doubled": lambda m, x, ids: ids * 2,
	"seconds": lambda m, x, ids: ids.float() / 1e9,
	"passed_on": lambda m, x, ids: ids.T,
	"hashed": lambda m, x, ids: m.table(ids % 5),
	"clamped": lambda m, x, ids: m.table(ids.clamp(0, 4)),
	"replaced": lambda m, x, ids: m.table(torch.where(ids < 4, ids, 0)),
	"threshold": lambda m, x, ids: ids > 0,
	"one_value": lambda m, x, ids: ids == 77,
	"other_column": lambda m, x, ids: m.table(ids[:, 0]) * (ids[:, 1:2] > 5),
	"both": lambda m, x, ids: m.table(ids).sum(2) + ids,
	"complement": lambda m, x, ids: (1 - ids.float()) * 2,
}


def uses(m, x, ids):
	"""An input for each use."""
	return [use(m, x, ids[name]) for name, use in (HARMLESS | NUMBERS).items()]


def test_indices_and_masks_are_told_from_numbers(onnx_path):
	ids = {name: torch.tensor([[0, 1, 1], [1, 0, 1]]) for name in HARMLESS | NUMBERS}
	export_onnx(Pair(uses, table=nn.Embedding(5, 3)), (torch.randn(2, 3), ids), onnx_path, target="8.6")
	assert inputs_read_as_numbers(ir.load(onnx_path)) == [f"y.{name}" for name in NUMBERS]


def test_narrower_inputs_are_never_listed(onnx_path):
	export_onnx(Pair(lambda m, x, y: x + y), (torch.arange(3).int(), torch.arange(3)), onnx_path, target="8.6")
	assert inputs_read_as_numbers(ir.load(onnx_path)) == ["y"]


@pytest.mark.parametrize("attention", ["sdpa", slow("eager")])
def test_the_ids_and_mask_of_bert_pay_nothing(attention, onnx_path):
	export_onnx(*bert(attention), onnx_path, dynamic_axes=TOKENS, target="8.5")
	assert inputs_read_as_numbers(ir.load(onnx_path)) == []
