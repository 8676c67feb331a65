"""Runs the user's model for inference and hands it back as it was found."""

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from ..errors import ExportError
from ..inputs.random_state import random_state
from ..torch_compat.eager import full_precision
from ..torch_compat.modules import child_table, compiled_original, undo_compile
from ..torch_compat.programs import module_of
from . import attributes
from .saved import mirror_scripts
from .saved.script_module import mirror

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def unwrap(model: nn.Module | ExportedProgram) -> nn.Module:
	"""Returns the module inside any DataParallel, DistributedDataParallel and torch.compile wrappers.

	For an exported program or a TorchScript module, returns a module that runs it.
	"""
	if isinstance(model, ExportedProgram):
		return module_of(model)
	if isinstance(model, torch.jit.ScriptModule):
		return mirror(model, {}, "")
	if isinstance(model, str | os.PathLike):
		raise ExportError(
			"the model is a path, not a model.",
			remedy="If you trust the file, load it with torch.export.load (.pt2) or torch.jit.load (TorchScript). "
			"For an ONNX file, use build_engine.",
		)
	if not isinstance(model, nn.Module):
		raise ExportError(
			f"the model is a {type(model).__name__}, not an nn.Module.",
			remedy="Build the model and load its weights first. Wrap a function in a module's forward.",
		)
	if isinstance(model, _PARALLEL):
		return unwrap(model.module)
	return model if (original := compiled_original(model)) is None else unwrap(original)


def copies(tensors: Mapping[str, torch.Tensor], device: torch.device | str | None) -> dict[str, torch.Tensor]:
	"""Returns contiguous copies of inputs, which a model may overwrite. With no `device`, each stays where it is."""
	return {
		name: tensor.detach().to(device or tensor.device, copy=True, memory_format=torch.contiguous_format)
		for name, tensor in tensors.items()
	}


@contextmanager
def borrowed(model: nn.Module, *, on_cpu: bool = False, exact: bool = True) -> Iterator[None]:
	"""Puts `model` in eval mode, with no wrappers inside it and, if `exact`, no reduced-precision shortcuts.

	Afterwards its modes, attributes and buffers, and every random generator, are as before. The model is not
	deep-copied: many cannot be, and closures inside a copy would still point at the original.
	"""
	precision = full_precision() if exact else nullcontext()
	with random_state(), eval_mode(model), precision, torch.inference_mode(False), torch.no_grad():
		_use_scratch_tensors(model, on_cpu)
		yield


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
	"""Puts the model in eval mode, and afterwards restores all its attributes.

	A graph shares the model's weights, which some models change in eval(), so this lasts until the graph is saved.
	"""
	with attributes.restored(model):
		mirror_scripts(model)
		if any(module.training for module in model.modules()):
			_switch_to_eval(model)
		yield


def _switch_to_eval(model: nn.Module) -> None:
	"""Calls an override of train() only if it is a switch of modes, as one that merges a LoRA's weights is.

	Other libraries give that name to the method that starts a training run.
	"""
	overriding = [module for module in model.modules() if _overrides(module, "train")]
	switches = [module for module in overriding if _is_mode_switch(module.train)]
	own_eval = _overrides(model, "eval") and _is_mode_switch(model.eval)
	# What an override does to the weights is not undone by calling it again, but by handing it copies.
	changing = switches + [model] * own_eval
	attributes.protect(model, [tensor for module in changing for tensor in (*module.parameters(), *module.buffers())])
	for module in overriding:
		if module not in switches:
			vars(module)["train"] = partial(nn.Module.train, module)
	if own_eval:
		model.eval()
	else:
		model.train(False)


def _overrides(module: nn.Module, method: str) -> bool:
	return getattr(getattr(module, method), "__func__", None) is not getattr(nn.Module, method)


def _is_mode_switch(method: Any) -> bool:
	"""Whether it takes at most a flag, and passes that on or stores it."""
	code = getattr(inspect.unwrap(method), "__code__", None)
	if code is None or not {"train", "eval", "training"} & set(code.co_names):
		return False
	parameters = list(inspect.signature(method).parameters.values())
	if method.__name__ == "eval":
		return not parameters
	return len(parameters) == 1 and (parameters[0].name == "mode" or parameters[0].default is True)


def _use_scratch_tensors(model: nn.Module, on_cpu: bool) -> None:
	"""Gives the model copies of its tensors to change. Parameters are shared unless they must move."""

	def stand_in(tensor: torch.Tensor) -> torch.Tensor:
		device = torch.device("cpu") if on_cpu and not tensor.is_meta else tensor.device
		shared = isinstance(tensor, nn.Parameter) and tensor.device == device
		return tensor if shared else attributes.duplicate(tensor, device)

	attributes.replace_tensors(model, stand_in)
	for module in list(model.modules()):
		undo_compile(module)
		children = child_table(module)
		for name, child in list(children.items()):
			if child is not None:
				children[name] = unwrap(child)
