"""Decoders in the style of early torch: legacy constructors, grids from NumPy, and uninitialised tensors."""

import numpy as np
import pytest
import torch
from helpers import Net, line_of
from torch.autograd import Variable

SIDES = {"x": {0: (1, 2, 4), 2: (4, 8, 16), 3: (4, 10, 16)}}


def decoder(model, x):
	FloatTensor = torch.cuda.FloatTensor if x.is_cuda else torch.FloatTensor
	height, width = x.shape[2:]
	boxes = FloatTensor(x[:, :2].shape)
	boxes[:, 0] = x[:, 0].data + torch.linspace(0, width - 1, width).type(FloatTensor)
	boxes[:, 1] = FloatTensor([(10 / width, 14 / height)]).index_select(1, torch.LongTensor([1])) * x[:, 1]
	return boxes / model.Tensor([width, height]).view(2, 1, 1)


def kin(model, x):
	y = x.new(x.shape)
	y[:, :2] = x[:, :2]
	y[:, 2:] = Variable(x.data[:, 2:] * 2)
	y.data = y.data + x.new([x.size(2), 3]).sum() + x.new(x.size(3)).fill_(2) + torch.arange(x.size(3)).type(x.type())
	return y + x.new().resize_(x.size(0), 1, 1, 1).fill_(1) + torch.ByteTensor(x.size(3)).fill_(3).type_as(x)


def numpy_grids(model, x):
	height, width = x.shape[2:]
	columns, rows = np.meshgrid(np.arange(width), np.arange(height))
	ramp = np.expand_dims(np.linspace(0, 1, width), axis=0).repeat(height, 0)
	anchors = np.broadcast_to(np.array([1.0, 2, 3]).reshape(3, 1, 1), x.shape)
	centres = torch.from_numpy((rows + 0.5).astype(np.float32))
	return x * torch.FloatTensor(anchors) + torch.FloatTensor(columns) * centres + torch.tensor(ramp, dtype=x.dtype)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("function", [decoder, kin, numpy_grids])
def test_it_holds_at_other_sizes(function, assert_converts):
	model = Net(function, Tensor=torch.FloatTensor)
	assert_converts(model, torch.rand(2, 3, 8, 10), [(3, 3, 13, 5), (1, 3, 7, 7)], dynamic_axes=SIDES)
	assert model.Tensor is torch.FloatTensor and torch.get_deterministic_debug_mode() == 0


def added_to(model, x):
	written = x.new(x.shape).copy_(x)
	total = torch.FloatTensor(3, 1, 1)
	return written + total


def covered_only_if_narrow(model, x):
	total = torch.empty_like(x)
	total[..., :12] = 1
	return total * x


def as_indices(model, x):
	total = torch.LongTensor(2)
	return x[:, total.clamp(0, 2)]


@pytest.mark.parametrize("function", [added_to, covered_only_if_narrow, as_indices])
def test_reading_what_was_not_written_is_refused(function, refusal):
	message = refusal(Net(function), torch.rand(2, 3, 8, 10), "has not initialised", dynamic_axes=SIDES)
	assert line_of(function, "total = ") in message


def test_state_is_still_found_beside_an_uninitialised_tensor(exported):
	def forward(model, x):
		boxes = x.new(x.shape)
		boxes[:, 0] = x[:, 0]
		boxes[:, 1] = model.total.add_(1)
		return boxes

	model = Net(forward, total=torch.zeros(1))
	loaded = exported(model, torch.rand(1, 2))
	assert [loaded(torch.zeros(1, 2)).tolist() for _ in range(2)] == [[[0, 1]], [[0, 2]]]


def test_data_is_assigned_to_an_input_and_to_a_buffer(exported):
	def forward(model, x):
		x.data = x.data.clamp(max=50)
		model.kept.data = model.kept.data.to(x.device)
		return x * 2 + model.kept

	loaded = exported(Net(forward, kept=torch.nn.Buffer(torch.ones(1))), torch.rand(1, 2))
	assert loaded(torch.tensor([[3.0, 70]])).tolist() == [[7, 101]]
