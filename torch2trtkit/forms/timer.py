"""Builds and times the forms of a block on the device that builds, and remembers the fastest."""

import hashlib
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir
import pydantic

from .. import __version__
from ..artifact.files import Files
from ..backend import client
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..backend.process import Unreachable
from ..engine.build import BuildJob, build_plan
from ..engine.cache import EngineCache
from ..errors import ExportError
from ..graph.edit import FLOAT, KEEP_FP32, operand
from ..graph.onnx_file import save_onnx
from ..passes.narrow import to_narrow
from ..passes.tidy import tidy
from ..precision.opsets import raise_opset
from ..spec.precisions import FP32, NumberFormat
from ..spec.targets import Target
from .blocks import Known, fix_shapes
from .match import made_by
from .table import FORMS, ROUNDS, write_form

_CLEARLY_FASTER = 0.96
_SECONDS_IN_ALL = 600
_SECONDS_EACH = 150


class Choice(pydantic.BaseModel):
	"""The forms that won, and the milliseconds of the piece without and with them, which are 0 if it was not timed."""

	forms: list[str] = []
	before: float = 0
	after: float = 0
	is_complete: bool = True
	"""Whether every form was built and timed."""


class Timer:
	"""Chooses forms for the blocks of one export."""

	def __init__(self, builder: Environment, options: BuildOptions, target: Target, precision: NumberFormat) -> None:
		self._builder = builder
		self._target = target
		self._precision = precision
		self._folder = EngineCache(builder, options).folder
		limit = min(options.time_limit or _SECONDS_EACH, _SECONDS_EACH)
		self._options = replace(options, cache=False, bisect=0, progress=False, time_limit=limit)
		self._deadline = time.monotonic() + _SECONDS_IN_ALL

	def choose(self, key: str, piece: ir.Model, inputs: Sequence[Known]) -> Choice:
		"""Returns the fastest forms of `piece`, whose digest is `key`, from the cache or by timing them."""
		if self._folder is None:
			return self._race(piece, inputs)
		options = self._options
		settings = options.workspace, options.optimization_level, options.tf32, options.refittable
		facts = asdict(self._builder), self._precision.name, settings, __version__
		entry = self._folder / "forms" / f"{key[:32]}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}.json"
		with suppress(OSError, ValueError):
			choice = Choice.model_validate_json(entry.read_bytes())
			if choice.before and set(choice.forms) <= set(FORMS):
				return choice
		choice = self._race(piece, inputs)
		if not (choice.before and choice.is_complete):
			return choice
		with suppress(OSError):
			self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
			entry.parent.mkdir(exist_ok=True)
			partial = entry.with_suffix(f".{uuid.uuid4().hex}")
			partial.write_text(choice.model_dump_json(), encoding="utf-8")
			partial.replace(entry)
		return choice

	def _race(self, piece: ir.Model, inputs: Sequence[Known]) -> Choice:
		choice = Choice()
		with TemporaryDirectory(prefix="torch2trtkit-") as folder:
			first = best = None
			for names in ROUNDS:
				rivals = {name: rival for name in names if write_form(rival := piece.clone(), name)}
				if not rivals:
					continue
				if (first := first or self._build(piece, inputs, Path(folder, "as written.engine"))) is None:
					return Choice(is_complete=False)
				engines = {name: self._build(rivals[name], inputs, Path(folder, f"{name}.engine")) for name in rivals}
				built = {name: engine for name, engine in engines.items() if engine}
				times = self._time([first, best or first, *built.values()]) if built else None
				choice.is_complete &= bool(times) and len(built) == len(rivals)
				if times:
					choice.before, choice.after = times[:2]
					fastest, name = min(zip(times[2:], built))
					if fastest < _CLEARLY_FASTER * min(times[:2]):
						choice.forms.append(name)
						choice.after = fastest
						piece = rivals[name]
						best = built[name]
		return choice

	def _time(self, engines: Sequence[Path]) -> list[float] | None:
		try:
			return client.race(engines, self._builder, self._options)
		except Unreachable:
			raise
		except ExportError:
			return None

	def _build(self, piece: ir.Model, inputs: Sequence[Known], path: Path) -> Path | None:
		if time.monotonic() > self._deadline:
			return None
		fix_shapes(piece := piece.clone(), inputs)
		options = replace(self._options, log=path.with_suffix(".log"))
		try:
			if self._precision is not FP32:
				raise_opset(piece, self._target, self._precision, False, False)
				with np.errstate(over="ignore"):  # as a mask does
					_narrow(piece, ir.DataType[self._precision.onnx_type])
			save_onnx(piece, files := Files(path, has_engine=True))
			built = build_plan(
				piece, files, BuildJob([{}], self._builder, options), EngineCache(self._builder, options)
			)
		except Unreachable:
			raise
		except ExportError:
			return None
		return None if built.not_run else path


def _narrow(piece: ir.Model, dtype: ir.DataType) -> None:
	"""Writes the piece in 16 bits as the middle of a model would be, with no casts at its ends in fp16."""
	graph = piece.graph
	is_half = dtype == ir.DataType.FLOAT16
	for value in graph.inputs if is_half else ():
		if value.dtype == FLOAT:
			cast = ir.node("Cast", [None], {"to": int(FLOAT)})
			cast.outputs[0].dtype = value.dtype
			value.replace_all_uses_with(cast.outputs[0])
			cast.replace_input_with(0, value)
			value.type = ir.TensorType(dtype)
			graph.insert_before(graph[0], cast)
	to_narrow(piece, {node for node in graph if node.op_type != "Cast" and KEEP_FP32 not in node.metadata_props}, dtype)
	for index, value in enumerate(graph.outputs):
		if is_half and (back := made_by(value, "Cast")) is not None:
			operand(back).shape = value.shape
			graph.outputs[index] = operand(back)
	tidy(piece)
