"""Finds the nodes of the modules that the user keeps in float32."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from torch import nn

from ..errors import ExportError
from ..provenance import source
from ..spec.options import Pins


def read_pins(model: nn.Module, entries: Sequence[Any]) -> Pins:
	"""Resolves each entry of `keep_fp32` to the paths of its modules. Raises if one matches none."""
	modules = dict(model.named_modules(remove_duplicate=False))
	pins: Pins = {}
	for entry in entries:
		if isinstance(entry, str):
			pattern = ".*".join(map(re.escape, entry.split("*")))
			name = repr(entry)
			paths = [path for path in modules if re.fullmatch(pattern, path)]
		elif isinstance(entry, type):
			name = entry.__name__
			paths = [path for path, module in modules.items() if isinstance(module, entry)]
		elif isinstance(entry, nn.Module):
			paths = [path for path, module in modules.items() if module is entry]
			name = repr(paths[0]) if paths else f"a {type(entry).__name__}"
		else:
			raise ExportError(f"`keep_fp32` holds {entry!r}, which is no module, class or path.")
		if not paths:
			close = difflib.get_close_matches(name, modules) or [path for path, _ in model.named_children()][:10]
			raise ExportError(
				f"`keep_fp32` names {name}, which is not in the model.",
				remedy=f"Use the paths of model.named_modules(), such as: {', '.join(close) or repr('')}.",
			)
		pins[name] = paths
	return pins


def pinned_nodes(graph: ir.Graph, pins: Pins, root: str) -> tuple[set[str], list[str]]:
	"""Returns the names of the pinned modules' nodes, and a note for each entry that has none.

	`root` is the model's path in the graph.
	"""
	scopes = {node.name: {path.removeprefix(root) for path in source.modules_of(node)} for node in graph if node.name}
	found = set[str]()
	notes = []
	for name, paths in pins.items():
		# A container such as ModuleList is never called, so only its children show.
		inside = tuple(f"{path}." if path else "" for path in paths)
		nodes = {node for node, within in scopes.items() if any(f"{path}.".startswith(inside) for path in within)}
		if not nodes:
			notes.append(
				f"keep_fp32 has no effect on {name}: it is never called, or is folded into the layer before it"
			)
		found |= nodes
	return found, notes
