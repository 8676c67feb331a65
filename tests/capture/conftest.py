"""Functions that export a model to `onnx_path`. Each passes its other options on to `export_onnx`."""

import pytest
import torch
from helpers import assert_matches

from torch2trtkit import ExportError, export_onnx, load_onnx


@pytest.fixture
def exported(onnx_path):
	"""Returns the loaded module."""
	return lambda model, args, **options: load_onnx(export_onnx(model, args, onnx_path, **options).onnx_path)


@pytest.fixture
def refusal(onnx_path):
	"""Returns the error's message, which must `match`."""

	def export(model, args, match=None, **options):
		with pytest.raises(ExportError, match=match) as error:
			export_onnx(model, args, onnx_path, **options)
		return str(error.value)

	return export


@pytest.fixture
def assert_converts(exported):
	"""Compares the loaded module with the model on random inputs of each of the `shapes`, and returns it."""

	def export(model, example, shapes, **options):
		loaded = exported(model, example, **options)
		for shape in shapes:
			assert_matches(loaded, model, torch.randn(shape))
		return loaded

	return export
