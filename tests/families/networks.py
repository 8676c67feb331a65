"""torch.nn's own layers."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .family import Family


def layers():
	bag = nn.EmbeddingBag(20, 4, padding_idx=0)
	up = nn.ConvTranspose1d(4, 2, 3, 2, 1)
	dilated = nn.ConvTranspose1d(4, 2, 3, 2, dilation=2)
	transformer = nn.Transformer(4, 2, 1, 1, 8, batch_first=True)
	basis = torch.randn(6, 4)

	return Family(
		lambda n: (torch.randn(n // 4, n, 4), torch.randint(20, (n // 4, n))),
		parts=[bag, up, dilated, transformer],
		bags=lambda x, i: (bag(i), bag(i[0], torch.tensor([0, 2, 2, 7]))),
		to_a_size=lambda x, i: (up(x[:, ::2].mT, output_size=x.shape[1:2]), dilated(x.mT)),
		masked=lambda x, i: transformer(x, x, tgt_mask=transformer.generate_square_subsequent_mask(x.shape[1])),
		distribution=lambda x, i: torch.distributions.Normal(x, x.exp()).log_prob(x * 2),
		of_the_weights=lambda x, i: x @ torch.linalg.pinv(basis) @ torch.linalg.qr(basis)[0],
	)


def recurrent():
	gru = nn.GRU(3, 4, 2, bidirectional=True)
	rnn = nn.RNN(3, 4, nonlinearity="relu", bias=False, batch_first=True)
	lstm = nn.LSTM(3, 4, 2, batch_first=True)
	projected = nn.LSTM(3, 4, batch_first=True, bidirectional=True, proj_size=2)

	def listed(x, lengths):
		y, state = projected(pack_padded_sequence(x, lengths.tolist(), True, False), projected(x)[1])
		return pad_packed_sequence(y, True, total_length=x.shape[1])[0], state

	def packed(x, lengths):
		y, last = gru(pack_padded_sequence(x.transpose(0, 1), lengths, enforce_sorted=False))
		return pad_packed_sequence(y, padding_value=-1, total_length=x.shape[1]), last

	return Family(
		lambda n: (torch.randn(n // 4, n, 3), torch.randint(1, n + 1, (n // 4,))),
		parts=[gru, rnn, lstm, projected],
		packed=packed,
		projected_with_listed_lengths=listed,
		plain=lambda x, n: rnn(x),
		with_a_state=lambda x, n: lstm(x, lstm(x.flip(1))[1]),
		no_batch=lambda x, n: lstm(x[0]),
	)
