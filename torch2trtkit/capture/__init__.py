"""nn.Module to ONNX IR, for a range of shapes."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from torch import nn

from ..errors import ExportError, summarize
from ..inputs.examples import Examples, Tensors
from ..inputs.maker import InputMaker
from ..inputs.strides import stride_by_trial
from ..inputs.ties import always_equal, tie_by_trial
from ..provenance import causes, source
from ..spec.shapes import ShapeSpace, Sizes
from ..spec.targets import Target
from .model import borrowed
from .placement import failure, runs_on_cpu
from .sizes.baked import empty_sizes, relate, tie
from .sizes.branches import every_side
from .trace import Captured, Program, Tracer
from .unwritten import UnwrittenReads


def capture(
	model: nn.Module,
	examples: Examples,
	space: ShapeSpace,
	target: Target,
	opset: int,
	unstated: Collection[str] = (),
	on_cpu: bool | None = None,
) -> Captured:
	"""Captures a graph that holds at every size. `unstated` are the axes whose ranges come from the samples.

	Captures on the CPU, so that the graph does not depend on the device, unless the model runs only on its own.
	`on_cpu` says which, if that is known.
	"""
	if on_cpu is None:
		on_cpu = runs_on_cpu(model, examples)

	seen = [space.locate(shapes, "")[1] for shapes in examples.shapes]
	maker = InputMaker(examples.inputs, space)

	def inputs_at(sizes: Sizes) -> Tensors:
		tensors = maker.resized(space.shapes(sizes))
		return {name: t.to("cpu" if on_cpu else examples.inputs[0][name].device) for name, t in tensors.items()}

	def can_tie(first: str, second: str) -> bool:
		# Two axes of one input, such as height and width, are tied only if no range was stated beyond the samples.
		apart = {name for name, _ in space.places(first)}.isdisjoint(name for name, _ in space.places(second))
		return always_equal(space, seen, first, second) and (apart or len({sizes[first] for sizes in seen}) > 1)

	def runs(sizes: Sizes, within: ShapeSpace = space) -> bool:
		return failure(model, examples, maker.varied(within.shapes(sizes)), on_cpu) is None

	if on_cpu:  # a trial that indexes out of bounds on a GPU would end the process's use of it
		space = stride_by_trial(space, unstated, seen, runs)
	traced = sizes_to_trace(space, seen[0])
	tracer = Tracer(model, examples.signature, space, target, opset)
	unwritten = UnwrittenReads(model, examples, space, on_cpu=on_cpu)

	def trace_at(sizes: Sizes, strict: bool = False) -> Program:
		with borrowed(model, on_cpu=on_cpu):
			program = tracer.trace(inputs_at(sizes), strict=strict)
		unwritten.refuse(program.exported, inputs_at(sizes))
		return program

	def settled(first: Program, strict: bool = False) -> Captured:
		guards = first.translated().guards
		tied = relate(guards, tie(guards, space, can_tie), seen)
		if on_cpu:
			tied = tie(guards, tie_by_trial(tied, seen, partial(runs, within=tied)), can_tie)

		def trace_side(sizes: Sizes) -> Program:
			return trace_at(space.locate(tied.shapes(sizes), "")[1], strict)

		with borrowed(model):
			captured = every_side(first, tied, trace_side, traced)
		return replace(captured, failing_guards=[*captured.failing_guards, *empty_sizes(captured.space)])

	def require_running() -> None:
		changed = [f"{space.describe(axis)} = {size}" for axis, size in traced.items() if size != seen[0][axis]]
		if changed and on_cpu and (error := failure(model, examples, inputs_at(traced), on_cpu)):
			raise ExportError(
				f"the model fails in PyTorch at {', '.join(changed)}, so that axis cannot be dynamic.",
				source.of_exception(error, model),
				summarize(error),
				remedy="Take the size from x.shape instead of writing it into the model.",
			) from error

	refusal: ExportError | None = None
	while refusal is None or tracer.python_sizes.widen():
		try:
			return settled(trace_at(traced))
		except ExportError as refused:
			if refusal is None:
				require_running()
			# A later trace got further, but an error of unknown cause may be the doing of a stand-in.
			refusal = refused if refusal is None or refused.what != causes.UNTRACED else refusal
	try:
		return settled(trace_at(traced, strict=True), strict=True)  # Dynamo reads the bytecode, so follows more Python
	except ExportError:
		raise refusal from refusal.__cause__


def sizes_to_trace(space: ShapeSpace, example: Sizes) -> Sizes:
	"""Returns the sizes of the first trace: the example's, except that torch would take 0 or 1 for a constant."""
	larger = {
		axis: min((size for profile in space.profiles for size in profile[axis] if size > 1), default=1)
		for axis in space.axes
	}
	return {axis: size if size > 1 else larger[axis] for axis, size in example.items()}
