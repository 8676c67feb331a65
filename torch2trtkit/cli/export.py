"""The `export` command, whose model and inputs `explain` shares."""

import argparse
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.ownership import require_build_files
from ..artifact.result import Export
from ..artifact.staging import check_destination
from ..backend import client
from ..backend.library import CLASSIC, RTX
from ..backend.options import BuildOptions
from ..capture.model import unwrap
from ..errors import ExportError
from ..inputs.made_up import MADE_UP, made_up_inputs
from ..inputs.stream import Counted
from ..pipeline.export import export_engine, export_onnx
from ..spec.axes import Axis
from ..spec.precisions import FP32
from ..spec.shapes import MODEL_DTYPES
from ..spec.size_limits import check_inputs
from . import flags
from .factory import file_of, make_model
from .model_file import load_model
from .samples import Input, Samples, model_inputs, read_samples
from .shapes import Profile, profiles
from .weights import load_weights


def run(arguments: argparse.Namespace) -> Export:
	"""Makes the model and its example from the arguments, and exports it to an engine or an ONNX file."""
	options = flags.build_options(arguments)
	source = file_of(arguments.factory) or Path(arguments.factory.rpartition(":")[0])
	given = [arguments.checkpoint, source, *arguments.samples]
	files = Files(arguments.output, has_engine=arguments.output.suffix != ".onnx")
	files.require_apart(filter(None, given))
	check_destination(files)
	if files.has_engine:
		require_build_files(options)
	model, args, shared, made_up = read_model(arguments)
	if files.has_engine:
		export = export_engine(model, args, arguments.output, target=arguments.target, build=options, **shared)
	else:
		target = arguments.target or (_installed_target(options) if options.python else None)
		export = export_onnx(model, args, arguments.output, target=target, progress=options.progress, **shared)
	return replace(export, report=replace(export.report, notes=[*export.report.notes, MADE_UP])) if made_up else export


def open_model(arguments: argparse.Namespace) -> tuple[nn.Module, Any]:
	"""Returns the model with the checkpoint's weights, and the example that came with it, if any."""
	saved = file_of(arguments.factory)
	if saved and arguments.arg:
		raise ExportError("--arg is for a factory, and a saved model has none.")
	model, example = load_model(saved, arguments.trusted) if saved else make_model(arguments.factory, arguments.arg)
	if arguments.checkpoint:
		load_weights(model, arguments.checkpoint, arguments.checkpoint_key, arguments.trusted)
	return model, example


def samples_for(manifest: Manifest, arguments: argparse.Namespace) -> Samples:
	"""Returns --samples as calls of a finished export. Pictures get its usual size and its smallest batch."""
	least, usual = (manifest.space.shapes(manifest.space.corner(0, corner)) for corner in ("min", "opt"))
	known = {
		spec.name: Input((*least[spec.name][:1], *usual[spec.name][1:]), spec.torch_dtype)
		for spec in manifest.space.inputs
	}
	layouts = manifest.signature["arguments"]
	if not (inputs := {name: known[one["name"]] for name, one in layouts.items() if one["kind"] == "tensor"}):
		raise ExportError("files cannot stand for nested arguments.", remedy="Use validate in Python.")
	found = read_samples(arguments, inputs)
	return replace(found, items=map(partial(_tensors, inputs=inputs), found))


def read_model(arguments: argparse.Namespace) -> tuple[nn.Module, Any, dict[str, Any], bool]:
	"""Returns the model, its example, an export's keyword arguments, and whether the example is made up."""
	precision = flags.precision(arguments) or FP32.name
	model, example = open_model(arguments)
	if file_of(arguments.factory) and (arguments.given_shapes or arguments.samples):
		example = None
	parameters = inspect.signature(unwrap(model).forward).parameters.values()
	names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
	aliases = {new: old for new, old in zip(arguments.input_names or (), names) if new not in names}
	ranges = profiles(arguments.given_shapes, dict.fromkeys([*names, *aliases]))
	dtypes = _dtypes(arguments.dtypes, [*names, *aliases])
	if example is None:  # else its own order of tensors counts, which the export finds
		ranges = [{aliases.get(name, name): axes for name, axes in profile.items()} for profile in ranges]
		dtypes |= {old: dtypes[new] for new, old in aliases.items() if dtypes[new] != "float32"}
	for profile in ranges:
		check_inputs(dtypes, {name: [sizes[2] for sizes in axes.values()] for name, axes in profile.items()})
	inputs = model_inputs(example, dtypes, ranges)
	arrays = read_samples(arguments, inputs)
	samples: Iterator[Any] = (_call(_tensors(sample, inputs), names) for sample in arrays)
	made_up = example is None and not arguments.samples
	if example is not None:
		args, kwargs = ((), example) if isinstance(example, Mapping) and set(example) <= set(names) else (example, {})
	elif arguments.samples:
		args, kwargs = first = next(samples)
		samples = itertools.chain([first], samples)
	elif ranges:
		args, kwargs = _call(_made_up(model, ranges[0], dtypes), names)
	else:
		remedy = f"Add --shapes={names[0] if names else 'x'}:1x3x224x224 with your own sizes, or --samples."
		raise ExportError(f"the shapes of the inputs are needed: {', '.join(names)}.", remedy=remedy)
	calls = Counted((call if call[1] else call[0] for call in samples), len(arrays))
	shared = {
		"kwargs": kwargs,
		"samples": calls if arguments.samples else (),
		"dynamic_axes": _dynamic_axes(ranges, arguments.multiple_of),
		"precision": precision,
		"opset": arguments.opset,
		"tolerance": arguments.tolerance,
		"input_names": arguments.input_names,
		"output_names": arguments.output_names,
	}
	return model, args, shared, made_up


def _installed_target(options: BuildOptions) -> str:
	"""Returns the target of the TensorRT under --python. Any will do, even one too old to build with."""
	problems = []
	for package in (CLASSIC, RTX):
		if not isinstance(here := client.find(package, options), ExportError):
			return here.target
		problems.append(here)
	raise problems[0]


def _dtypes(text: str, names: Sequence[str]) -> dict[str, str]:
	dtypes = dict.fromkeys(names, "float32")
	for item in filter(None, text.split(",")):
		name, _, dtype = item.strip().rpartition(":")
		if name not in names or dtype not in MODEL_DTYPES:
			remedy = f"The inputs are {', '.join(names)}, and the types {', '.join(MODEL_DTYPES)}."
			raise ExportError(f"--dtypes has {item!r}, which is not like ids:int64.", remedy=remedy)
		dtypes[name] = dtype
	return dtypes


def _tensors(arrays: Mapping[str, np.ndarray], inputs: Mapping[str, Input]) -> dict[str, torch.Tensor]:
	try:
		tensors = {name: torch.from_numpy(np.array(array, order="C")) for name, array in arrays.items()}
	except (TypeError, ValueError) as error:
		raise ExportError(f"a sample holds what is no tensor: {error}") from None
	return {name: t.bfloat16() if inputs[name].dtype == "bfloat16" else t for name, t in tensors.items()}


def _call(tensors: Mapping[str, torch.Tensor], names: Sequence[str]) -> tuple[tuple[Any, ...], dict[str, Any]]:
	"""Returns (args, kwargs) for these tensors, passing them by position as far as that goes."""
	leading = list(itertools.takewhile(tensors.__contains__, names))
	return tuple(tensors[name] for name in leading), {n: tensor for n, tensor in tensors.items() if n not in leading}


def _made_up(model: nn.Module, profile: Profile, dtypes: Mapping[str, str]) -> dict[str, torch.Tensor]:
	tables = [module.num_embeddings for module in model.modules() if isinstance(module, nn.Embedding)]
	shapes = {name: [sizes[1] for sizes in axes.values()] for name, axes in profile.items()}
	return made_up_inputs(dtypes, shapes, dict.fromkeys(shapes, tables))


def _dynamic_axes(ranges: Sequence[Profile], stride: int) -> list[dict[str, dict[int, Axis]]]:
	"""Returns the profiles as `dynamic_axes`.

	A fixed axis is stated too, so that a sample of another size is refused.
	"""

	def axis(name: str, index: int, sizes: tuple[int, ...]) -> Axis:
		varies = len({size for profile in ranges for size in profile.get(name, {}).get(index, ())}) > 1
		return Axis(sizes[0], sizes[1], sizes[2], multiple_of=stride if index and varies else 1)

	return [
		{name: {index: axis(name, index, sizes) for index, sizes in axes.items()} for name, axes in profile.items()}
		for profile in ranges
	]
