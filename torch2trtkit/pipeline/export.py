"""The pipeline: capture, lower, precision, check on ONNX Runtime, build, check the engine, write."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from ..artifact.files import Files, PathLike
from ..artifact.report import BUILD_THERE
from ..artifact.result import Export
from ..artifact.staging import staged
from ..backend.options import BuildOptions
from ..backend.stages import shown, stage
from ..capture.model import eval_mode
from ..capture.placement import FAILS
from ..engine.builder import choose_builder, default_target, read_options
from ..engine.trtexec import trtexec_command
from ..errors import ExportError
from ..spec import targets
from ..spec.axes import DynamicAxes
from ..spec.names import Names
from ..spec.options import Metric, Precision
from ..spec.precisions import BEST
from .attempts import attempts
from .finish import finish, require_possible
from .prepare import prepare
from .request import Request
from .stopwatch import READING
from .turns import one_at_a_time
from .variant import Variant

_WAYS_ON = (
	"torch2trtkit.explain, with the same arguments, lists every obstacle. "
	'torch.compile(model, backend="torch2trtkit") runs the model as it is, with such lines in PyTorch.'
)


@one_at_a_time()
def export_engine(
	model: nn.Module,
	args: Any,
	path: PathLike,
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
) -> Export:
	"""Exports `model` to a TensorRT engine at `path`, verified against PyTorch and ONNX Runtime.

	Args:
		model: Exported as it runs in eval mode, and left as it was found.
		args: An example input: a tuple of positional arguments, or one tensor.
		path: The engine file. Its ONNX file, manifest and test vectors are written beside it.
		kwargs: The example's keyword arguments.
		samples: More real inputs, or a DataLoader, to verify and calibrate on. An axis whose size differs among them
			becomes dynamic.
		dynamic_axes: By argument name and axis, `(min, opt, max)`, a name or an `Axis`. A list makes several profiles.
		precision: "fp32", "fp16", "bf16", "int8", "fp8", "best" or a `Precision`. Whatever would miss the tolerance
			stays in a higher one. Inputs and outputs keep the model's dtypes.
		target: Such as "8.5", "10.3", "rtx" or "jetpack-5.1". The default is the installed TensorRT.
		opset: The default suits the target.
		tolerance: The largest error allowed, relative to each output's scale, or a `Metric`. The default follows
			the precision.
		input_names: Names for the engine's input tensors, in their order or by their default names.
		output_names: The same for its outputs. The loaded module is called like the model all the same.
		build: Options for TensorRT's builder.

	Raises:
		ExportError: With the cause and a remedy. The files of an earlier export are left as they were.
	"""
	options = read_options(build)
	with shown(options.progress), stage(READING):
		choices = (dynamic_axes, precision, opset, tolerance, input_names, output_names)
		request = Request.read(model, args, Path(path), kwargs, samples, *choices)
		builder, chosen = choose_builder(target, options)
	require_possible(request.precision, builder, chosen, options)
	files = Files(Path(path), has_engine=True)
	with shown(options.progress), staged(files) as scratch, eval_mode(request.model), _with_ways_on():
		for attempt in attempts(prepare(request, chosen, scratch), scratch, builder, options):
			with attempt.guard:
				manifest = finish(attempt.check(), scratch, builder, attempt.options)
				break
	return Export.of(files, manifest)


@contextmanager
def _with_ways_on() -> Iterator[None]:
	"""Ends a refusal of the model's code with the two things that can be done without changing it."""
	try:
		yield
	except ExportError as error:
		if error.line and error.what != FAILS:
			error.remedy = f"{error.remedy}\n{_WAYS_ON}" if error.remedy else _WAYS_ON
			error.add()
		raise


@one_at_a_time()
def export_onnx(
	model: nn.Module,
	args: Any,
	path: PathLike,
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
	progress: bool = True,
) -> Export:
	"""Exports `model` to an ONNX file for `target`, verified against PyTorch. Needs no TensorRT and no GPU.

	The arguments are those of `export_engine`, with `progress` in place of `build`. With no TensorRT installed, the
	default target is "10".
	"""
	with shown(progress), stage(READING):
		choices = (dynamic_axes, precision, opset, tolerance, input_names, output_names)
		request = Request.read(model, args, Path(path), kwargs, samples, *choices)
	if request.precision is BEST:
		raise ExportError('precision="best" times engines.', remedy="Use export_engine, or name a precision.")
	files = Files(Path(path), has_engine=False)
	chosen = default_target() if target is None else targets.find(target)
	chosen.require(request.precision)
	with shown(progress), staged(files) as scratch, eval_mode(request.model):
		for attempt in attempts(prepare(request, chosen, scratch), scratch, None, BuildOptions()):
			with attempt.guard:
				variant = Variant(attempt.check(), request.precision, scratch)
				results = variant.write()
				break
		variant.warn_unless_reduced(depth=4)
		if not chosen.buildable:
			assert results.tuned is not None
			command = trtexec_command(
				results.tuned.graph, files, results.manifest(), chosen, exact=results.tuned.exact_fp32
			)
			results = results.noting(BUILD_THERE + command)
		manifest = results.manifest().write_with_checksums(scratch)
	return Export.of(files, manifest)
