"""Decides what a model carries from one call to the next, and refuses what an engine cannot carry.

A tensor attribute is state if a call changes it and its value can reach a later result. It is only a cache if it is
made from no input and a second call leaves it as it is. Whatever else changes must leave the arithmetic of later calls,
operation by operation, that of the first.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import torch
from torch import Tensor, nn

from ...errors import ExportError
from ...inputs.examples import Examples, Tensors
from .. import attributes
from ..attributes import Path
from .dataflow import EARLIER_INPUT, INPUT, Step, memory
from .observe import Call, Observer, changed_parameters

_AS_A_BUFFER = (
	"Keep it in a tensor of fixed shape and dtype that exists before the first call, such as a buffer, or pass it in "
	"as an argument and return its new value."
)


@dataclass(frozen=True)
class State:
	"""The tensors that a model changes."""

	attributes: dict[str, tuple[Path, ...]]
	"""By name, the places of each tensor that it carries between calls."""
	written: tuple[str, ...]
	replaced: tuple[str, ...]
	"""The inputs that it writes into, and those in whose place it puts another tensor."""
	on_cpu: bool | None
	"""Whether the model runs on the CPU. None if it fails on the example."""
	autocasts_on_gpu: bool = False
	"""Whether it stays on its GPU because it uses autocast, which chooses other dtypes on the CPU."""

	def __bool__(self) -> bool:
		return bool(self.attributes or self.written or self.replaced)


def find_state(model: nn.Module, examples: Examples, others: Sequence[Tensors]) -> State:
	"""Finds the state from calls on the example and on `others`, inputs of other sizes. Needs `eval_mode`.

	Parameters that a call changes are replaced by copies, which `eval_mode` undoes.
	"""
	example = examples.inputs[0]
	on_gpu = any(tensor.is_cuda for tensor in example.values())
	autocasts = False
	for on_cpu in (True, False):
		observer = Observer(model, examples.signature, on_cpu=on_cpu)
		first = observer.run([example, example])
		autocasts |= on_gpu and observer.saw_autocast
		if first and not (on_cpu and autocasts):
			break
	else:
		return State({}, (), (), on_cpu=None)
	probes = [example, *({name: t.to(example[name].device) for name, t in inputs.items()} for inputs in others)]
	runs = [first, *(observer.run([inputs, inputs]) for inputs in probes[1:])]
	calls = [call for run in runs for call in run]
	attributes.protect(model, changed_parameters(calls))
	_require_own_memory(model, observer, calls)
	_require_plain_arguments(calls)

	state = _carried(observer, runs)
	while True:
		_require_fixed_form(observer, state, calls)
		if state:
			runs = [observer.run([inputs, inputs], state) for inputs in probes]
			calls += [call for run in runs for call in run]
			if more := _carried(observer, runs) - state:  # hidden while several attributes held one tensor
				state |= more
				continue
		_require_settled_values(observer, runs)
		if not (difference := next(_differences(observer, probes, runs, state), None)):
			break
		# A flag or the like, which the first call sets for good.
		changed = {path for call in calls for path in call.tensors if _is_fixed(path, calls)}
		if changed <= state:
			raise _unexplained(observer, calls, state, *difference)
		state |= changed
	written = dict.fromkeys(name for call in calls for name in call.written)
	replaced = dict.fromkeys(name for call in calls for name in call.replaced)
	return State(_grouped(observer, state, calls), tuple(written), tuple(replaced), on_cpu, autocasts)


def _carried(observer: Observer, runs: Sequence[list[Call]]) -> set[Path]:
	"""The changed tensors that can reach a result, and that follow the inputs or go on changing."""
	sources: dict[Path, int] = defaultdict(int)
	reaching = 0
	for call in (call for run in runs for call in run):
		reaching |= call.reaching
		for path, change in call.tensors.items():
			sources[path] |= change.sources
	live: set[Path] = set()
	while found := {path for path in sources if reaching & observer.bit(path)} - live:
		live |= found
		for path in found:
			reaching |= sources[path]
	moving = {path for path in live if sources[path] & INPUT or any(_goes_on_changing(path, run) for run in runs)}
	while found := {path for path in live if any(sources[path] & observer.bit(other) for other in moving)} - moving:
		moving |= found
	return moving


def _goes_on_changing(path: Path, run: Sequence[Call]) -> bool:
	if len(run) < 2 or path not in run[1].tensors:
		return False
	if path not in run[0].tensors:
		return True
	first, second = (call.tensors[path].value for call in run)
	# A constraint on a weight, such as a largest norm, may move its last bit each time.
	rounding = 1e-6 if isinstance(attributes.get(path), nn.Parameter) else 0
	alike = (first.shape, first.dtype) == (second.shape, second.dtype)
	return not (alike and torch.allclose(first, second, rtol=rounding, atol=0, equal_nan=True))


def _is_fixed(path: Path, calls: Sequence[Call]) -> bool:
	changes = [call.tensors[path] for call in calls if path in call.tensors]
	return isinstance(attributes.get(path), Tensor) and all(change.keeps_form for change in changes)


def _written(calls: Sequence[Call]) -> set[Path]:
	return {path for call in calls for path, change in call.tensors.items() if change.in_place}


def _line(path: Path, calls: Sequence[Call]) -> str | None:
	return next(filter(None, (call.lines.get(path) for call in calls)), None)


def _require_fixed_form(observer: Observer, state: Collection[Path], calls: Sequence[Call]) -> None:
	for path in sorted(state, key=observer.bit):
		if not _is_fixed(path, calls):
			exists = isinstance(attributes.get(path), Tensor)
			raise ExportError(
				f"the model carries {observer.name(path)} from one call to the next, but "
				+ ("its shape or dtype changes." if exists else "there is no such tensor before the first call."),
				_line(path, calls),
				remedy=_AS_A_BUFFER,
			)


def _require_own_memory(model: nn.Module, observer: Observer, calls: Sequence[Call]) -> None:
	tensors = {path: t for path, t in attributes.walk(attributes.holders(model)).items() if isinstance(t, Tensor)}
	for path in _written(calls) & tensors.keys():
		for other, tensor in tensors.items():
			if tensor is not tensors[path] and memory(tensor) is memory(tensors[path]):
				raise ExportError(
					f"the model writes into {observer.name(path)}, which shares memory with {observer.name(other)}.",
					_line(path, calls),
					remedy="Give each its own memory with clone(), or take the view inside forward.",
				)


def _require_plain_arguments(calls: Sequence[Call]) -> None:
	for name in (name for call in calls for name in call.edited):
		raise ExportError(
			f"the model changes its argument {name}, and an engine can change only the tensors that it is given.",
			remedy="Pass a tensor there, or return the new value.",
		)


def _is_read(path: Path, call: Call) -> bool:
	return not isinstance(path[0], nn.Module) or path[:2] in call.read


def _require_settled_values(observer: Observer, runs: Sequence[list[Call]]) -> None:
	"""Refuses a counter, a growing list, and a number that was read out of the inputs."""
	for first, second in (run for run in runs if len(run) == 2):
		numbers = [path for path, value in first.values.items() if first.reads_out and isinstance(value, int | float)]
		for path in (*second.values, *numbers):
			if _is_read(path, second):
				raise ExportError(
					f"the model changes {observer.name(path)} in one call and reads it in the next, and an engine "
					"can carry only tensors between calls.",
					_line(path, [second, first]),
					remedy=_AS_A_BUFFER,
				)


def _differences(
	observer: Observer, probes: Sequence[Tensors], runs: Sequence[list[Call]], state: Collection[Path]
) -> Iterator[tuple[Call, str | None]]:
	"""The calls whose arithmetic an earlier call has changed, each with the first line that differs."""
	pairs = [(run[0], run[1]) for run in runs if len(run) == 2]
	if any(call.values or call.tensors.keys() - state for run in runs for call in run):
		for number in range(1, len(probes)):  # what is kept for one size must not change the result at another
			for earlier, later in ((0, number), (number, 0)):
				pairs += zip(runs[later][:1], observer.run([probes[earlier], probes[later]], state)[1:])
	for cold, warm in pairs:
		if warm.reaching & EARLIER_INPUT:
			yield warm, warm.leftover_line
		for steps in zip_longest(cold.steps, warm.steps, fillvalue=Step("", [], None)):
			if not steps[0].matches(steps[1]):
				yield warm, steps[0].line or steps[1].line


def _unexplained(
	observer: Observer, calls: Sequence[Call], state: Collection[Path], warm: Call, line: str | None
) -> ExportError:
	changed = [path for call in calls for path in (*call.values, *call.tensors) if path not in state]
	names = [observer.name(path) for path in changed if path in warm.tensors or _is_read(path, warm)]
	names = names or [observer.name(path) for path in changed]
	names += [".".join(map(str, keys)) for keys in warm.added]
	if not names:
		return ExportError(
			"the model computes something else in its second call, from random numbers or from state outside it.",
			line,
			remedy="Pass what changes as an argument, or keep it in a buffer of the model.",
		)
	return ExportError(
		f"what the model computes depends on earlier calls, which change {', '.join(list(dict.fromkeys(names))[:4])}.",
		line,
		remedy=f"{_AS_A_BUFFER} If only the first call differs, call the model once before the export.",
	)


def _grouped(observer: Observer, state: Collection[Path], calls: Sequence[Call]) -> dict[str, tuple[Path, ...]]:
	"""A tensor that is written in place is one state, however many attributes hold it."""
	groups: dict[object, list[Path]] = defaultdict(list)
	in_place = _written(calls)
	shared = {id(attributes.get(path)) for path in in_place & {*state}}
	for path in sorted({*state, *in_place}, key=observer.bit):
		if (key := id(attributes.get(path))) in shared:
			groups[key].append(path)
		elif path in state:
			groups[path].append(path)
	return {observer.name(paths[0]): tuple(paths) for paths in groups.values()}
