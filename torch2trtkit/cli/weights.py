"""Loads --checkpoint into the model. Every key must fit: verification cannot see that weights were left random."""

from collections.abc import Iterable
from pathlib import Path

from torch import nn

from ..backend.shell import command_line
from ..capture.model import unwrap
from ..checkpoint.matching import Match, best_matches
from ..checkpoint.state_dicts import read_state_dicts, require_real
from ..errors import ExportError
from . import flags

_CHECK = "Check the factory and its --arg."


def load_weights(model: nn.Module, path: Path, key: str | None, trusted: bool) -> None:
	"""Loads the weights of a checkpoint into the model. Raises unless every key of the model is there and fits.

	`key` picks one of several sets, by its place and prefix. The default is the one that has the most of those keys.
	"""
	model = unwrap(model)
	if not (found := read_state_dicts(path, trusted)):
		raise ExportError(f"{path} holds no weights.")
	matches = best_matches(model, found, key)
	if not matches and key is not None and (anywhere := best_matches(model, found, None)):
		raise ExportError(
			f"{path} holds no weights of this model at {key!r}.",
			remedy=f"It has them in: {_listed(match.name for match in anywhere)}.",
		)
	if not matches:
		raise ExportError(
			f"{path} does not fit the model.",
			f"The model has the keys {_listed(model.state_dict()) or 'of no weights'}.",
			f"The file has {_listed(max(found.values(), key=lambda keys: len(list(keys))))}.",
			remedy=_CHECK,
		)
	match = matches[0]
	is_ambiguous = not all(map(match.equals, matches[1:]))
	if not (is_ambiguous and match.is_complete):  # a misfit is told first
		_load(model, match, path)
	if is_ambiguous:
		raise ExportError(
			f"{path} holds several sets of weights: {_listed((other.name for other in matches), 12)}.",
			remedy=f"Choose with --checkpoint-key, as in {command_line([f'--checkpoint-key={matches[-1].name}'])}.",
		)
	if match.doubtful and key != match.name:
		flag = command_line([f"--checkpoint-key={match.name}"])
		raise ExportError(
			f"{path} does not fit the model.",
			f"The model has no place for {_listed(match.doubtful)}.",
			remedy=f"{_CHECK} If the model is meant to be only a part, pass {flag}.",
		)
	if match.name or match.left_out:
		at = f" at {match.name!r}" if match.name else ""
		left_out = f", and left out {_listed(match.left_out)}" if match.left_out else ""
		flags.note(f"loaded the weights{at} of {path}{left_out}")


def _load(model: nn.Module, match: Match, path: Path) -> None:
	require_real(match.weights, path)
	try:
		model.load_state_dict(match.weights)
	except RuntimeError as error:
		lines = [line.strip()[:400] for line in str(error).splitlines()[1:6]]
		closest = f"The closest weights are at {match.name!r}." if match.name else None
		raise ExportError(f"{path} does not fit the model.", closest, *lines, remedy=_CHECK) from None


def _listed(names: Iterable[str], most: int = 3) -> str:
	names = list(names)
	return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if names[most:] else "")
