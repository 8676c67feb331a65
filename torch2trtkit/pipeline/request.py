"""The arguments of an export, read and checked before any slow work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from ..capture.fresh_caches import with_empty_layers
from ..capture.model import unwrap
from ..inputs.examples import Examples, read_examples
from ..inputs.random_state import random_state
from ..inputs.settings import Settings, read_tolerance, store_for
from ..precision.pins import read_pins
from ..spec.axes import read_axes, unstated_axes
from ..spec.decoders import cache_links, with_cache_lengths
from ..spec.names import Names, by_default_names, check_names, new_names
from ..spec.options import Precision
from ..spec.precisions import CHOICES
from ..spec.shapes import ShapeSpace
from .family import Family, family_of


@dataclass(frozen=True)
class Request(Settings):
	"""The checked arguments of `export_engine` or `export_onnx`: the model, its examples, shapes and precision."""

	model: nn.Module
	family: Family | None
	examples: Examples
	space: ShapeSpace
	unstated: tuple[str, ...]
	"""The axes whose ranges come from the samples."""
	input_names: Mapping[str, str]
	"""The new name of each renamed input, by its default name."""
	output_names: Names | None

	@classmethod
	def read(
		cls,
		model: nn.Module,
		args: Any,
		path: Path,
		kwargs: Any,
		samples: Any,
		axes: Any,
		precision: Any,
		opset: Any,
		tolerance: Any,
		input_names: Any = None,
		output_names: Any = None,
	) -> Request:
		"""Checks the arguments of an export, reads the samples, and works out the shapes to export for."""
		check_names(input_names, "input_names")
		check_names(output_names, "output_names")
		tolerance, metric = read_tolerance(tolerance)
		chosen = precision if isinstance(precision, Precision) else Precision(precision)
		model = unwrap(model)
		pins = read_pins(model, chosen.keep_fp32)
		store = store_for(CHOICES[chosen.name], metric, path, samples)
		family = family_of(model)
		args, kwargs = (args, kwargs) if family else with_empty_layers(model, args, kwargs)
		with random_state():  # a DataLoader draws a seed
			examples = (family.read_examples if family else read_examples)(model, args, kwargs, samples, store)
		shapes = [examples.shapes[0], *store.shapes] if store else examples.shapes
		inputs = new_names(input_names, list(examples.dtypes), "input_names")
		axes = by_default_names(axes, inputs, list(examples.dtypes), output_names)
		axes = with_cache_lengths(axes, examples.signature)
		space = read_axes(axes, examples.dtypes, shapes, cache_links(examples.signature, shapes[0]))
		return cls(
			CHOICES[chosen.name],
			pins,
			opset,
			tolerance,
			metric,
			store,
			model,
			family,
			examples,
			space,
			unstated_axes(axes, space),
			inputs,
			output_names,
		)
