"""The stage that chooses the forms of a graph's blocks, and goes back to the graph as written if they fail."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

from ..artifact.files import Files
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..backend.process import Unreachable
from ..errors import ExportError
from ..forms.choose import choose_forms, has_many_weights
from ..forms.timer import Timer
from ..passes import quiet
from ..passes.quantized import is_quantized
from ..precision.pins import pinned_nodes
from ..spec.precisions import BEST, FP16
from .check import check
from .results import Results


@dataclass(frozen=True)
class Draft:
	"""A converted graph before its float32 check."""

	results: Results
	check: Callable[[Results, Files], Results] = check
	"""Checks the graph as it is written."""
	is_final: bool = False
	"""Whether the graph must stay as it is."""


@dataclass(frozen=True)
class Attempt:
	"""One graph to finish an export with."""

	check: Callable[[], Results]
	options: BuildOptions
	guard: AbstractContextManager[None]
	"""Holds back the error of a block, if there is another attempt to make."""


def attempts(draft: Draft, files: Files, builder: Environment | None, options: BuildOptions) -> Iterator[Attempt]:
	"""Yields the graph in its chosen forms, if it has any, and then as written. Stop at the first that passes."""
	results = draft.results
	converted = results.converted
	notes: list[str] = []

	@contextmanager
	def falling_back() -> Iterator[None]:
		try:
			yield
		except Exception as error:
			if isinstance(error, Unreachable):
				raise
			why = error.what if isinstance(error, ExportError) else repr(error)
			notes[:] = [f"every block has the form that it was written in, as other forms failed: {why}"]

	graph = converted.graph
	precision = results.settings.precision
	is_fixed = draft.is_final or converted.nms or converted.judge or precision.is_quantized or is_quantized(graph)
	if options.forms and not is_fixed and has_many_weights(graph):
		timed = FP16 if precision is BEST else precision
		timer = Timer(builder, options, results.target, timed) if builder and builder.gpu else None
		kept = pinned_nodes(graph.graph, results.settings.pins, "")[0] if results.settings.pins else ()
		shapes = converted.space.shapes(converted.space.corner(0, "opt"))
		with falling_back(), results.stopwatch.timing("forms"), quiet():
			graph, notes[:] = choose_forms(graph, shapes, results.target, timer, kept)
	if graph is not converted.graph:
		# The checks add to the cases, and the second attempt needs them as they were.
		cases = [replace(case, outputs={k: dict(v) for k, v in case.outputs.items()}) for case in converted.cases]
		formed = replace(
			results, converted=replace(converted, graph=graph, cases=cases, notes=[*converted.notes, *notes])
		)
		yield Attempt(lambda: check(formed, files), replace(options, bisect=0), falling_back())
	yield Attempt(lambda: draft.check(results.noting(*notes), files), options, nullcontext())
