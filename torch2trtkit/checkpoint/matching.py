"""Matches the keys of a state dict to a model's, where either side has a prefix that the other lacks."""

from __future__ import annotations

import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from .state_dicts import StateDict, renamed

_Parts = tuple[str, ...]
_WRAPPERS = (("_orig_mod",), ("_orig_mod", "module"))
"""The names that torch.compile and DataParallel put anywhere in a key. `module` may also be a part of a model."""
_COUNTER = "num_batches_tracked"
"""The buffer of BatchNorm that old files lack."""
_FOR_TRAINING = re.compile(
	r"(.*_)?(loss(es|fn)?|criteri(on|a|ons)|metrics?|acc|accuracy|f1|auroc|m?iou|class_weights?|pos_weight)(_.*)?", re.I
)
"""The names of a training module's attributes that have tensors, yet are no part of its network."""


@dataclass(frozen=True)
class Match:
	"""The keys of a state dict under one prefix, taken as the weights of a model."""

	name: str
	"""The place of the state dict and the prefix, as in "state_dict.model"."""
	score: tuple[int, int]
	"""How many of the model's keys it has, and how many of those have the model's shapes."""
	is_complete: bool
	weights: OrderedDict[str, Any]
	"""Under the model's own keys."""
	left_out: list[str]
	"""The state dict's other keys."""
	doubtful: list[str]
	"""Those of them that may be layers of the same network, which the model then lacks."""

	def equals(self, other: Match) -> bool:
		"""Returns whether both give the model the same values."""
		try:
			torch.testing.assert_close(self.weights, other.weights, rtol=0, atol=0, equal_nan=True)
		except (AssertionError, TypeError):
			return False
		return True


def best_matches(model: nn.Module, state_dicts: Mapping[str, StateDict], key: str | None) -> list[Match]:
	"""Returns the matches that have the most of the model's keys. With a `key`, only those at it or below it count."""
	own = model.state_dict()
	found: list[Match] = []
	for place, weights in state_dicts.items():
		readings = [_best(_matches(own, weights, place, wrappers, key)) for wrappers in _WRAPPERS]
		found += max(readings, key=lambda matches: matches[0].score if matches else (0, 0))
	best = _best(found)
	return [match for match in best if match.name == key] or best


def _best(matches: Iterable[Match]) -> list[Match]:
	matches = list(matches)
	top = max((match.score for match in matches), default=None)
	return [match for match in matches if match.score == top]


def _parts(path: str, wrappers: Collection[str]) -> _Parts:
	return tuple(name for name in path.split(".") if name and name not in wrappers)


def _common_start(*paths: _Parts) -> _Parts:
	return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*paths)))


def _by_parts(keys: Iterable[str], wrappers: Collection[str]) -> dict[_Parts, str]:
	return {(*_parts(key.rpartition(".")[0], wrappers), key.rpartition(".")[2]): key for key in keys}


def _matches(own: StateDict, weights: StateDict, place: str, wrappers: _Parts, key: str | None) -> Iterator[Match]:
	"""Takes off the prefix that all the model's keys have, and looks for the rest under each prefix of the file."""
	ours = _by_parts(own, wrappers)
	theirs = _by_parts(weights, wrappers)
	if len(ours) < len(own) or len(theirs) < len(weights):
		return
	root = _common_start(*(parts[:-1] for parts in ours))
	wanted = {parts[len(root) :]: name for parts, name in ours.items()}
	named: Counter[_Parts] = Counter()
	shaped: Counter[_Parts] = Counter()
	for parts, name in theirs.items():
		for cut in range(len(parts)) if parts[-1] != _COUNTER else ():
			if parts[cut:] in wanted:
				named[parts[:cut]] += 1
				shaped[parts[:cut]] += _fits(weights[name], own[wanted[parts[cut:]]])
	needed = sum(parts[-1] != _COUNTER for parts in wanted)
	has_layers = any(parts[1:] for parts in wanted)
	chosen = _parts(key or "", wrappers)
	prefixes = [prefix for prefix in named if (*_parts(place, wrappers), *prefix)[: len(chosen)] == chosen]
	top = max(((named[prefix], shaped[prefix]) for prefix in prefixes), default=(0, 0))
	for prefix in (prefix for prefix in prefixes if (named[prefix], shaped[prefix]) == top):
		size = len(prefix)
		kept = {
			name: wanted.get(parts[size:], ".".join((*root, *parts[size:])))
			for parts, name in theirs.items()
			if parts[:size] == prefix and parts[size:]
			if parts[size:] in wanted or not _is_for_training(parts[size:][:1], wanted)
		}
		# The level of the file that stands for the whole model. The keys of one bare layer fit too much to tell.
		shared = len(_common_start(root[::-1], prefix[::-1]))
		level = prefix[: size - shared] if has_layers else ()
		others = {parts: name for parts, name in theirs.items() if name not in kept}
		doubtful = [n for parts, n in others.items() if parts[: len(level)] == level and not _is_for_training(parts)]
		paths = {_parts(path, wrappers): path for path in getattr(own, "_metadata", ())}
		modules = {
			path: paths[(*root, *parts[size:])]
			for path in getattr(weights, "_metadata", ())
			if (parts := _parts(path, wrappers))[:size] == prefix and (*root, *parts[size:]) in paths
		}
		name = ".".join(filter(None, (place, *prefix)))
		loaded = renamed(weights, kept, modules)
		yield Match(
			name, top, top[1] == needed, loaded, [*others.values()], [] if has_layers and not shared else doubtful
		)


def _fits(value: Any, own: Any) -> bool:
	are_shaped = isinstance(value, Tensor) and isinstance(own, Tensor) and not nn.parameter.is_lazy(own)
	return not are_shaped or value.shape == own.shape


def _is_for_training(parts: _Parts, wanted: Iterable[_Parts] = ()) -> bool:
	"""Whether a key is of a loss or a metric, and not of one that the model has too."""
	return any(map(_FOR_TRAINING.fullmatch, parts)) and all(own[0] != parts[0] for own in wanted)
