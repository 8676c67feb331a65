"""Tiny decoders with a cache: one written by hand, and two of transformers."""

import torch
from torch import nn

VOCABULARY = 50


class Decoder(nn.Module):
	"""One layer of attention that takes and returns its keys and values, each [batch, heads, length, 8]."""

	def __init__(self):
		super().__init__()
		self.words = nn.Embedding(VOCABULARY, 16)
		self.places = nn.Embedding(64, 16)
		self.project = nn.Linear(16, 48)
		self.head = nn.Linear(16, VOCABULARY)
		self.eval()

	def forward(self, ids, keys, values, mask):
		past = keys.shape[2]
		places = torch.arange(past + ids.shape[1], device=ids.device)
		x = self.words(ids) + self.places(places[past:])
		query, key, value = self.project(x).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
		if past > 0:
			key = torch.cat([keys, key], 2)
			value = torch.cat([values, value], 2)
		hidden = (places > places[past:, None]) | (mask[:, None, None] == 0)
		mixed = (query @ key.transpose(2, 3)).masked_fill(hidden, -1e4).softmax(3) @ value
		return self.head(x + mixed.transpose(1, 2).flatten(2)), key, value


def gpt2(**options):
	from transformers import GPT2Config, GPT2LMHeadModel

	sizes = {"n_positions": 64, "n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.3}
	return GPT2LMHeadModel(GPT2Config(vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, **sizes | options)).eval()


def llama(family="Llama", **options):
	import transformers

	sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
	heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
	config = getattr(transformers, f"{family}Config")(vocab_size=VOCABULARY, **sizes | heads | options)
	return getattr(transformers, f"{family}ForCausalLM")(config).eval()
