"""Exports a pretrained GPT-2 with its cache, and generates text with that one engine and with PyTorch.

python -m examples.decoder [--engine PATH] [--model NAME] [--precision fp16] [PROMPT ...]
"""

import argparse
import inspect
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from torch2trtkit import export_engine, load_engine, load_onnx

from .common.command import script_parser, user_path

PROMPTS = ["The capital of France is", "A long time ago, in a small town by the sea,"]
NEW_TOKENS = 20


def parse_arguments() -> argparse.Namespace:
	"""Reads the prompts, the model and the engine's path from the command line."""
	parser = script_parser(__doc__)
	parser.add_argument("prompts", nargs="*", default=PROMPTS)
	parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
	parser.add_argument("--engine", type=user_path, default=Path("out/decoder.engine"))
	parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
	return parser.parse_args()


def step_arguments(ids: torch.Tensor, mask: torch.Tensor) -> dict[str, Any]:
	"""Returns the arguments for the new tokens `ids`, but for the cache. `mask` covers all tokens so far."""
	positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
	return {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "use_cache": True, "logits_to_keep": 1}


@torch.no_grad()
def generate(model: torch.nn.Module, ids: torch.Tensor, mask: torch.Tensor, cache_name: str) -> torch.Tensor:
	"""Returns the likeliest next tokens, [batch, NEW_TOKENS], for prompts that are padded on the left."""
	cache = {cache_name: DynamicCache()}
	tokens = []
	for _ in range(NEW_TOKENS):
		ids = model(**step_arguments(ids, mask), **cache).logits.argmax(2)
		mask = torch.cat([mask, torch.ones_like(ids)], 1)
		tokens.append(ids)
	return torch.cat(tokens, 1)


def main() -> int:
	"""Exports the model and continues each prompt both ways. Returns 1 if a token differs, else 0."""
	arguments = parse_arguments()
	model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).eval()
	tokenizer = AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
	tokenizer.pad_token = tokenizer.eos_token
	prompts = tokenizer(arguments.prompts, padding=True, return_tensors="pt")
	ids = prompts.input_ids
	mask = prompts.attention_mask
	batch, length = ids.shape
	# Newer releases of transformers have renamed the argument.
	cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

	result = export_engine(
		model,
		(),
		arguments.engine,
		kwargs=step_arguments(ids, mask) | {cache_name: DynamicCache()},
		dynamic_axes={
			"input_ids": {0: (1, batch, batch), 1: (1, 1, length)},
			cache_name: (0, length, length + NEW_TOKENS),
		},
		precision=arguments.precision,
	)
	print(result, end="\n\n")

	runs = result.status == "verified"
	exported = load_engine(arguments.engine) if runs else load_onnx(arguments.engine)
	found = generate(exported, ids, mask, cache_name)
	expected = generate(model, ids, mask, cache_name)
	for prompt, tokens in zip(arguments.prompts, found):
		print(repr(prompt + tokenizer.decode(tokens)))
	same = int((found == expected).sum())
	print(f"{'The engine' if runs else 'ONNX Runtime'} gives PyTorch's token in {same} of {found.numel()} steps.")
	return same != found.numel()


if __name__ == "__main__":
	sys.exit(main())
