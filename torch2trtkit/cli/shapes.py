"""Reads shapes as trtexec writes them."""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import ExportError
from ..spec.shapes import unknown_input

CORNERS = ("min", "opt", "max")
Shape = tuple[int, ...]
Profile = dict[str, dict[int, tuple[int, ...]]]
"""(min, opt, max) by input and axis."""
_ITEM = re.compile(r"""\s*(?:'(.+?)'|"(.+?)"|([^,]+)):(scalar|\d{1,18}(?:x\d{1,18})*|)\s*(?:,|$)""", re.ASCII)


def shapes(text: str) -> dict[str, Shape]:
	"""Parses shapes such as `x:1x3x224x224,mask:1x10`. A name ends at its last colon, and may be in quotes."""
	if re.fullmatch(r"""(["'])[^"']*\1""", text):  # cmd.exe leaves single quotes in
		text = text[1:-1]
	found: dict[str, Shape] = {}
	start = 0
	while start < len(text) or not found:
		if not (match := _ITEM.match(text, start)):
			raise argparse.ArgumentTypeError(f"{text[start:].split(',')[0]!r} is not like x:1x3x224x224")
		found[match[1] or match[2] or match[3]] = tuple(map(int, re.findall(r"\d+", match[4])))
		start = match.end()
	return found


class AddShapes(argparse.Action):
	"""An argparse action that stores shapes in `given_shapes`, under the latest --profile and the flag's name."""

	def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
		namespace.given_shapes = namespace.given_shapes or {}
		namespace.given_shapes.setdefault(namespace.profile, {}).setdefault(self.dest, {}).update(values)


def profiles(
	given: Mapping[int, Mapping[str, Mapping[str, Shape]]] | None, ranks: Mapping[str, int | None]
) -> list[Profile]:
	"""Turns the shape flags into profiles, with (min, opt, max) for each axis of each input that they name.

	`ranks` has each input of the model. A missing min, opt or max is filled from the nearest one, as by trtexec.
	"""
	result = []
	for _, flags in sorted((given or {}).items()):
		by_flag = {flag: _by_input(found, list(ranks)) for flag, found in flags.items()}
		profile: Profile = {}
		for name in (name for name in ranks if any(name in found for found in by_flag.values())):
			low, usual, high, fixed = (by_flag.get(flag, {}).get(name) for flag in (*CORNERS, "shapes"))
			orders = (low, usual, high, fixed), (usual, high, low, fixed), (high, usual, low, fixed)
			corners = [next(shape for shape in order if shape is not None) for order in orders]
			rank = len(corners[0]) if ranks[name] is None else ranks[name]
			for shape in corners:
				if len(shape) != rank:
					raise ExportError(f"{name} has {rank} axes, but is given as {'x'.join(map(str, shape))}.")
			profile[name] = dict(enumerate(zip(*corners)))
			for index, (least, middle, most) in profile[name].items():
				if not least <= middle <= most:
					raise ExportError(
						f"axis {index} of {name} is {least}, {middle}, {most}, but needs min <= opt <= max."
					)
		result.append(profile)
	return result


def _by_input(given: Mapping[str, Shape], names: Sequence[str]) -> dict[str, Shape]:
	"""Expands each name with * to the inputs that it matches and that are not named themselves."""
	found: dict[str, Shape] = {}
	for key, shape in given.items():
		pattern = ".*".join(map(re.escape, key.split("*")))
		if not (matching := [key] if key in names else [name for name in names if re.fullmatch(pattern, name)]):
			raise unknown_input(key, names)
		found |= {name: shape for name in matching if name == key or name not in given}
	return found
