"""Says what an export would do to a model, and all that would stop it, with no GPU and no build."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Any

import torch
from torch import Tensor, nn

from ..artifact.files import Files, PathLike
from ..backend.options import BuildOptions
from ..capture.model import borrowed, copies, eval_mode
from ..engine.builder import default_target, read_options
from ..errors import printable
from ..operators.rewrites import recording
from ..passes import quiet
from ..pieces.backend import in_pieces
from ..pieces.exporter import Exporter
from ..pipeline.prepare import convert, swaps
from ..pipeline.request import Request
from ..pipeline.turns import one_at_a_time
from ..spec import targets
from ..spec.axes import DynamicAxes, read_axes
from ..spec.names import Names
from ..spec.options import Metric, Precision
from ..spec.targets import Target
from ..torch_compat.arithmetic import Arithmetic
from .obstacles import Obstacle, find_obstacles


@dataclass(frozen=True, repr=False)
class Explanation:
	"""What `explain` has found. Print it.

	Attributes:
		obstacles: What stops `export_engine`. Each has a `line`, a `cause` and a `remedy`.
		is_complete: False if the model could not be followed past the last obstacle.
		swapped: The modules that an export replaces.
		rewritten: The operators that it writes in others.
		share: The part of the example's arithmetic, from 0 to 1, that would run in TensorRT: all with no obstacle, and
			else that of the pieces that convert under torch.compile.
	"""

	target: str
	obstacles: list[Obstacle]
	is_complete: bool
	swapped: list[str]
	rewritten: list[str]
	share: float

	def __repr__(self) -> str:
		lines = [f"Obstacles to an engine for {self.target}: {len(self.obstacles) or 'none'}"]
		for number, obstacle in enumerate(self.obstacles, 1):
			lines += ["", f"{number}. {obstacle.line or 'The model'}".replace("\n", "\n   ")]
			lines += [indent(text, "   ") for text in (obstacle.cause, obstacle.remedy) if text]
		if not self.is_complete:
			lines += ["", "The model could not be followed past the last of these, so there may be more."]
		lines += ["", "Swapped:" if self.swapped else "Swapped: nothing", *(f"  {line}" for line in self.swapped)]
		lines.append(f"Rewritten: {', '.join(self.rewritten) or 'nothing'}")
		way = 'torch.compile(model, backend="torch2trtkit")' if self.obstacles else "export_engine"
		lines.append(f"With {way}, {self.share:.1%} of the arithmetic would run in TensorRT.")
		return "\n".join(map(printable, "\n".join(lines).splitlines()))


@one_at_a_time()
def explain(
	model: nn.Module,
	args: Any,
	path: PathLike | None = None,
	*,
	kwargs: Mapping[str, Any] | None = None,
	samples: Iterable[Any] = (),
	dynamic_axes: DynamicAxes | None = None,
	precision: str | Precision = "fp32",
	target: str | None = None,
	opset: int | None = None,
	tolerance: float | Metric | None = None,
	input_names: Names | None = None,
	output_names: Names | None = None,
	build: BuildOptions | None = None,
) -> Explanation:
	"""Lists all that stops `export_engine` with these arguments, and what it would swap and rewrite.

	It converts the model, but builds and verifies nothing, and writes nothing to `path`. If there is an obstacle, it
	runs torch.compile to find the share, and then clears that function's caches.
	"""
	read_options(build)
	chosen = default_target() if target is None else targets.find(target)
	with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
		files = Files(Path(folder, "model.onnx"), has_engine=False)
		choices = (dynamic_axes, precision, opset, tolerance, input_names, output_names)
		request = Request.read(model, args, files.main, kwargs, samples, *choices)
		chosen.choose_opset(opset)

		def attempt(is_dynamic: bool) -> None:
			convert(request if is_dynamic else _at_the_example(request), chosen, files)

		with eval_mode(request.model):
			with recording() as rewritten:
				obstacles, is_complete = find_obstacles(request.model, attempt)
			with (swapped := swaps(request, chosen)).applied():
				lines = swapped.lines
			share = _share(request, args, _DryRun(target=chosen, files=files)) if obstacles else 1.0
	return Explanation(str(chosen), obstacles, is_complete, lines, sorted(rewritten), share)


def _at_the_example(request: Request) -> Request:
	examples = replace(request.examples, inputs=request.examples.inputs[:1])
	return replace(request, examples=examples, space=read_axes(None, examples.dtypes, examples.shapes), unstated=())


@dataclass(kw_only=True)
class _DryRun(Exporter):
	"""Only converts each piece, and then counts its arithmetic as PyTorch runs it."""

	target: Target
	files: Files
	arithmetic: Arithmetic = field(default_factory=Arithmetic)

	def load(self, model: nn.Module, inputs: Sequence[Tensor], axes: DynamicAxes | None) -> Callable[..., Any]:
		request = Request.read(model, tuple(inputs), self.files.main, None, (), axes, self.precision, None, None)
		convert(request, self.target, self.files)
		return partial(_counted, self.arithmetic, model)

	def seconds(self, run: Callable[[], Any], device: torch.device) -> float:
		return 0


def _counted(arithmetic: Arithmetic, function: Callable[..., Any], *args: Any) -> Any:
	with arithmetic:
		return function(*args)


def _share(request: Request, args: Any, pieces: _DryRun) -> float:
	def call(model: Any) -> None:
		if request.family:
			model(*args) if isinstance(args, tuple) else model(args)
		else:
			request.examples.signature.call(model, copies(request.examples.inputs[0], None))

	with borrowed(request.model):
		_counted(whole := Arithmetic(), call, request.model)
	try:
		with borrowed(request.model), quiet():
			call(torch.compile(request.model, backend=partial(in_pieces, pieces), dynamic=False))
	except Exception:  # Dynamo cannot follow the model either
		return 0.0
	finally:
		torch.compiler.reset()  # else these graphs would count towards Dynamo's limit for the user's own
	return min(1.0, pieces.arithmetic.count / max(1, whole.count))
