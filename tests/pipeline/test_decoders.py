"""transformers' decoders as they ship, with a DynamicCache going in and out."""

import pytest
import torch
from decoders import VOCABULARY, gpt2, llama
from helpers import QUIET, Pair, edit_manifest, nodes, refused
from torch import nn

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx

transformers = pytest.importorskip("transformers")
DynamicCache = transformers.DynamicCache
pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
AXES = {"input_ids": {0: (1, 2, 3), 1: (1, 5, 8)}, "past_key_values": (0, 6, 24)}


def example(*extras, batch=2, length=5):
	arguments = {
		"attention_mask": torch.ones(batch, length, dtype=torch.long),
		"position_ids": torch.arange(length).repeat(batch, 1),
	}
	kwargs = {"past_key_values": DynamicCache(), "use_cache": True, **{name: arguments[name] for name in extras}}
	return {"args": torch.randint(VOCABULARY, (batch, length)), "kwargs": kwargs, "dynamic_axes": AXES}


@torch.no_grad()
def generate(model, ids, extras=(), forced=None):
	"""Returns the logits of 6 greedy steps, or of steps on the `forced` tokens, and the cache. Row 1 is padded."""
	cache = DynamicCache()
	mask = torch.ones_like(ids)
	mask[1, :2] = 0
	steps = []
	for step in range(6):
		known = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]}
		result = model(ids, past_key_values=cache, use_cache=True, **{name: known[name] for name in extras})
		assert result.past_key_values is cache
		steps.append(result.logits[:, -1])
		ids = (steps[-1].argmax(1) if forced is None else forced[step])[:, None]
		mask = nn.functional.pad(mask, (0, 1), value=1)
	return torch.stack(steps), [(layer.keys, layer.values) for layer in cache.layers]


def assert_generates_alike(loaded, model, extras=()):
	ids = torch.randint(VOCABULARY, (3, 4))
	actual, expected = (generate(one, ids, extras) for one in (loaded, model))
	assert torch.equal(actual[0].argmax(2), expected[0].argmax(2))
	torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_gpt2_builds_and_generates_the_same_tokens(engine_path, built):
	arguments = example()
	export = built(model := gpt2(n_layer=1), **arguments)
	assert not nodes(export.onnx_path, "If")
	assert arguments["kwargs"]["past_key_values"].get_seq_length() == 0
	assert_generates_alike(load_onnx(engine_path), model)


def test_llama_generates_the_same_tokens_for_a_padded_batch(onnx_path, exported):
	extras = ("attention_mask", "position_ids")
	loaded = exported(model := llama(num_hidden_layers=1), **example(*extras))
	assert not nodes(onnx_path, "If")
	assert_generates_alike(loaded, model, extras)

	call = example(*extras)
	loaded(call["args"], **call["kwargs"])
	with refused("axis 1 of attention_mask is 5, but must be 10"):
		loaded(call["args"], **call["kwargs"])
	assert call["kwargs"]["past_key_values"].get_seq_length() == 5


@pytest.mark.slow
def test_a_sliding_window_is_right_on_a_cache_that_keeps_everything(exported):
	loaded = exported(model := llama("Mistral", sliding_window=3), **example("attention_mask"))
	assert_generates_alike(loaded, model, ["attention_mask"])


@pytest.mark.gpu
@pytest.mark.parametrize(("make", "precision"), [(gpt2, "fp32"), (gpt2, "fp16"), (llama, "fp16")])
def test_an_engine_generates_what_pytorch_does(engine_path, make, precision):
	extras = ("attention_mask", "position_ids")
	export = export_engine(model := make(), path=engine_path, precision=precision, build=QUIET, **example(*extras))
	assert export.status == "verified"
	ids = torch.randint(VOCABULARY, (3, 4)).cuda()
	expected = generate(model.cuda(), ids, extras)
	engine = load_engine(engine_path)
	for _ in range(3):  # plain launches, the capture of CUDA graphs, and their replay
		actual = generate(engine, ids, extras, forced=expected[0].argmax(2))
		torch.testing.assert_close(actual, expected, rtol=0, atol=0.1 if precision == "fp16" else 0.02)
		assert precision == "fp16" or torch.equal(actual[0].argmax(2), expected[0].argmax(2))


def running_mean(m, x, y):
	"""Keeps its inputs in the cache `y`, and does not return that."""
	first = len(y) == 0
	keys, _ = y.update(x[:, None], -x[:, None], 0)
	return keys.mean(2) + first


def test_the_callers_cache_is_updated_though_the_model_does_not_return_it(onnx_path):
	model = Pair(running_mean)
	model(torch.rand(1, 3, 4), filled := DynamicCache())
	export_onnx(model, (torch.rand(1, 2, 4), filled), onnx_path, dynamic_axes={"y": (0, 4, 8)}, input_names=["x", "k"])
	assert filled.get_seq_length() == 3
	loaded = load_onnx(onnx_path)
	ours = DynamicCache()
	theirs = DynamicCache()
	for x in torch.rand(3, 1, 2, 4):
		torch.testing.assert_close(loaded(x, ours), model(x, theirs))
		torch.testing.assert_close(ours.layers[0].values, theirs.layers[0].values)

	with refused("y grows"):
		loaded.bind(x, ours)
	with refused("y is of the class NoneType"):
		loaded(x, None)
	ours.update(x[:, None], x[:, None], 1)
	with refused("y is a cache of 2 layers"):
		loaded(x, ours)
	edit_manifest(onnx_path, lambda data: data["signature"]["arguments"]["y"].pop("empty"))
	with refused("the cache y"):
		load_onnx(onnx_path)


@pytest.mark.slow
def test_a_fresh_cache_may_be_of_bfloat16(exported):
	x = torch.rand(1, 2, 4, dtype=torch.bfloat16)
	loaded = exported(Pair(running_mean), (x, DynamicCache()), precision="bf16")
	loaded(x, cache := DynamicCache())
	torch.testing.assert_close(cache.layers[0].values, -x[:, None])


def test_a_cache_that_the_model_makes_is_returned(exported):
	model = Pair(lambda m, x, y: (running_mean(m, x + y, cache := DynamicCache()), cache))
	loaded = exported(model, (x := torch.rand(1, 2, 4), x + 1))
	cache = loaded(x, x)[1]
	assert type(cache) is DynamicCache
	torch.testing.assert_close(cache.layers[0].keys, 2 * x[:, None])


def sliding():
	return DynamicCache(config=transformers.MistralConfig(num_hidden_layers=1, sliding_window=3))


@pytest.mark.parametrize(
	("make", "words"),
	[
		(sliding, "layer 0 of y is a DynamicSlidingWindowLayer"),
		(lambda: transformers.EncoderDecoderCache(DynamicCache(), DynamicCache()), "y is .* EncoderDecoderCache"),
		(lambda: [DynamicCache()], "y has a cache inside it"),
	],
)
def test_other_caches_are_refused_by_name(make, words, refusal):
	refusal(Pair(running_mean), (torch.rand(1, 2, 4), make()), words)


def test_what_else_a_model_keeps_in_its_cache_is_refused(refusal):
	def forward(m, x, y):
		y.offset = getattr(y, "offset", 0) + 1
		return running_mean(m, x * y.offset, y)

	refusal(Pair(forward), (torch.rand(1, 2, 4), DynamicCache()), "y has the attribute offset")
