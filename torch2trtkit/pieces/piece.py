"""Runs one piece of a graph: on an engine that fits the call, or else in PyTorch."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..errors import ExportError, VerificationError, summarize
from ..torch_compat.weight_watch import WeightWatch
from .effects import Effects
from .exporter import Exporter
from .graphs import partition
from .log import logger, stays
from .model import PieceModel
from .profiles import Profile, Shapes, covers, profiles
from .screening import SIZES, is_too_small

MOST_BUILDS = 4
"""For one set of weight tensors."""
_MOST_IN_ALL = 64
"""Dynamo hands over one graph for all the blocks of a class, so a piece may meet many sets."""


@dataclass
class _Engine:
	contents: tuple[Hashable, ...]
	numbers: list[str | None]
	profile: Profile
	built_at: Shapes
	run: Callable[..., Any] | None = None
	"""None if PyTorch takes these calls."""


class Piece(nn.Module):
	"""Computes a run of nodes. Once it is known to write to no input, any fault can be met by running it in PyTorch."""

	def __init__(self, exporter: Exporter, module: fx.GraphModule) -> None:
		super().__init__()
		self._exporter = exporter
		self._module = module
		self._instead: Callable[..., Any] | None = None
		"""What takes every call from now on: PyTorch, or smaller pieces."""
		self._orders: list[Any] | None = None
		self._engines: list[_Engine] = []
		self._builds: Counter[Hashable] = Counter()
		self._watch = WeightWatch()
		self._lock = threading.Lock()
		self._said: set[str] = set()
		self._inputs = module.graph.find_nodes(op="placeholder")
		if is_too_small(module.graph):
			self._give_up("it is too small.", logging.INFO)

	def forward(self, *args: Any) -> Any:
		"""Returns the piece's results."""
		if self._instead:
			return self._instead(*args)
		if torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in args):
			self._say("the call needs gradients. For inference, call under torch.no_grad().")
		elif torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
			self._say('autocast is on. Use options={"precision": "fp16"} in its place.')
		else:
			try:
				with self._lock:
					run = self._engine_for(args)
				if run:
					return self._run(run, args)
			except Exception as error:
				why = error.what if isinstance(error, ExportError) else summarize(error)
				(self._give_up if self._orders is None else self._say)(why)
		return (self._instead or self._module.forward)(*args)

	def _run(self, run: Callable[..., Any], args: Sequence[Any]) -> list[Tensor]:
		"""Lays the results out as PyTorch would have, as a later `view` may count on that."""
		results = run(*[args[place] for place in self._fed])
		return [
			torch.empty_permuted(t.shape, order, dtype=t.dtype, device=t.device).copy_(t) if order else t
			for t, order in zip(results, self._orders or ())
		]

	def _say(self, why: str, level: int = logging.WARNING) -> None:
		if why not in self._said and len(self._said) < _MOST_IN_ALL:
			self._said.add(why)
			stays(self._module.graph.nodes, why, level)

	def _give_up(self, why: str, level: int = logging.WARNING) -> None:
		self._say(why, level)
		self._instead = self._module.forward
		self._engines = []

	def _split(self, module: fx.GraphModule, kept: Any) -> None:
		self._instead = partition(module, kept, partial(Piece, self._exporter))
		self._engines = []

	def _study(self, args: Sequence[Any]) -> None:
		"""Splits the piece at its effects, if it has any, and sorts its arguments."""
		effects = contiguous = Effects(self._module, args, torch.preserve_format)
		tensors = [place for place, value in enumerate(args) if torch.is_tensor(value)]
		if not all(args[place].is_contiguous() for place in tensors):
			contiguous = Effects(self._module, args, torch.contiguous_format)
		if writers := effects.writers(contiguous):
			return self._split(self._module, writers)
		if peeled := effects.with_views_last():
			return self._split(*peeled)
		self._weights = [place for place in tensors if _is_weight(self._inputs[place], args[place])]
		self._fed = [place for place in tensors if place not in self._weights]
		if not (self._fed and effects.orders):
			return self._give_up("it computes nothing from the model's inputs.", logging.INFO)
		axes = {f: (place, axis) for place in self._fed for axis, f in self._inputs[place].meta[SIZES].items()}
		formulas = {
			place: node.meta[SIZES].get(None) for place, node in enumerate(self._inputs) if place not in tensors
		}
		self._numbers = {place: axes.get(formula) for place, formula in formulas.items()}
		self._orders = effects.orders

	def _engine_for(self, args: Sequence[Any]) -> Callable[..., Any] | None:
		if self._orders is None and not self._instead:
			with torch.inference_mode(False), torch.no_grad():
				self._study(args)
		if self._instead:
			return None
		weights = [args[place] for place in self._weights]
		contents = self._watch.contents(weights)
		numbers = [
			None if axis and args[place] == args[axis[0]].shape[axis[1]] else repr(args[place])
			for place, axis in self._numbers.items()
		]
		shapes = [args[place].shape for place in self._fed]
		for engine in self._engines:
			same = engine.contents == contents and engine.numbers == numbers
			if same and (engine.built_at == shapes or covers(engine.profile, engine.built_at, shapes)):
				return engine.run
		if self._builds[owner := tuple(map(id, weights))] >= MOST_BUILDS or self._builds.total() >= _MOST_IN_ALL:
			if any(engine.contents == contents for engine in self._engines):
				self._say(f"it has had its {MOST_BUILDS} builds, and none takes these sizes or numbers.")
			else:  # to go on reading them would slow every call
				self._give_up("its weights keep changing.")
		elif changed := self._changed_buffers(args, contents):
			self._weights = [place for place in self._weights if place not in changed]
			self._fed = sorted(self._fed + changed)
			self._engines = []
			return self._engine_for(args)
		else:
			self._builds[owner] += 1
			self._engines.append(engine := _Engine(contents, numbers, [{} for _ in shapes], shapes))
			with torch.inference_mode(False), torch.no_grad():
				self._build(engine, args)
			return engine.run
		return None

	def _changed_buffers(self, args: Sequence[Any], contents: Sequence[Hashable]) -> list[int]:
		"""Buffers that change while no parameter does are state, and become inputs."""
		before = self._engines[-1].contents if self._engines else contents
		changed = [place for place, old, new in zip(self._weights, before, contents) if old != new]
		return [] if any(isinstance(args[place], nn.Parameter) for place in changed) else changed

	def _build(self, engine: _Engine, args: Sequence[Any]) -> None:
		"""Fills in `engine` with the widest profile that passes. If none does, splits the piece or gives it up."""
		tied = {place: axis for (place, axis), n in zip(self._numbers.items(), engine.numbers) if axis and n is None}
		model = PieceModel(self._module.graph, args, self._fed, tied)
		inputs = [args[place].detach().clone() for place in self._fed]
		is_fixed = any(self._inputs[place].meta[SIZES] for place in self._numbers if place not in tied)
		formulas: list[Any] = [{} if is_fixed else self._inputs[place].meta[SIZES] for place in self._fed]
		for profile in profiles(formulas, engine.built_at):
			try:
				run = self._exporter.load(model.module, inputs, {f"input_{p}": a for p, a in zip(self._fed, profile)})
				break
			except ExportError as error:
				refusal = error
		else:
			blamed = {} if isinstance(refusal, VerificationError) else model.blamed(refusal)
			for node, cause in blamed.items():
				stays([node], cause)
			return self._split(self._module, blamed) if blamed else self._give_up(refusal.what)
		engine.profile = profile
		ours, torchs = (
			self._exporter.seconds(call, inputs[0].device)
			for call in (partial(self._run, run, args), partial(self._module.forward, *args))
		)
		if ours > torchs:
			self._say(f"its engine takes {ours * 1e3:.3f} ms, and PyTorch {torchs * 1e3:.3f}.")
		else:
			engine.run = run
			logger.debug("torch2trtkit: a piece is verified at %s", [list(shape) for shape in engine.built_at])


def _is_weight(node: fx.Node, value: Tensor) -> bool:
	"""Dynamo passes parameters and buffers as arguments, and names each after the way to it."""
	return (isinstance(value, nn.Parameter) or "_buffers_" in node.name) and not node.meta[SIZES]
