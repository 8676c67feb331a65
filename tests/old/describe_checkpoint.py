"""Prints every value of a checkpoint as JSON, under Python 3.7 and torch 1.4."""

import json
import sys

import torch


def describe(value):
	if torch.is_tensor(value):
		numbers = (value.float() if value.dtype == torch.bfloat16 else value).tolist()
		return [type(value).__name__, str(value.dtype), list(value.shape), numbers]
	if isinstance(value, dict):
		return {str(key): describe(part) for key, part in value.items()}
	if isinstance(value, (list, tuple)):
		return [describe(part) for part in value]
	return value if isinstance(value, (int, float, str, type(None))) else repr(value)


if __name__ == "__main__":
	print(json.dumps([torch.__version__, sys.version_info[:2], describe(torch.load(sys.argv[1]))]))
