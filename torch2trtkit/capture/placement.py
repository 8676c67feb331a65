"""Finds out whether a model runs in PyTorch, and on which device."""

from torch import nn

from ..errors import ExportError, summarize
from ..inputs.examples import Examples, Tensors
from ..provenance import source
from .model import borrowed, copies

FAILS = "the model fails on the example in PyTorch."


def failure(model: nn.Module, examples: Examples, inputs: Tensors, on_cpu: bool) -> Exception | None:
	"""Calls the model on `inputs` as the example does, and returns what it raises."""
	with borrowed(model, on_cpu=on_cpu):
		try:
			examples.signature.call(model, inputs)
		except Exception as error:
			return error
	return None


def runs_on_cpu(model: nn.Module, examples: Examples) -> bool:
	"""Returns whether the model runs on the CPU. Raises if it fails on the example on its own device too."""
	if failure(model, examples, copies(examples.inputs[0], "cpu"), on_cpu=True) is None:
		return True
	if error := failure(model, examples, copies(examples.inputs[0], None), on_cpu=False):
		raise example_error(error, model) from error
	return False


def example_error(error: Exception, model: nn.Module) -> ExportError:
	"""Returns the refusal for a model that has raised `error` on the example."""
	remedy = "Check that model.eval()(*args, **kwargs) runs."
	return ExportError(FAILS, source.of_exception(error, model), summarize(error), remedy=remedy)
