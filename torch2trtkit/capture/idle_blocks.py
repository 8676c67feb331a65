"""Finds the branches that only skip work, as `if mask.any():` around `y[mask] = expert(x[mask])`.

With an empty mask such a block changes nothing, so an engine may always run it.
"""

import ast
from types import FrameType
from typing import Any

import torch
from torch.export import ExportedProgram

from ..provenance.statements import source_of


def idle_block(statement: ast.If, frame: FrameType) -> range | None:
	"""Returns the lines that `statement` skips, if all that they write is selected by the mask that it tests."""
	holders = [parent for parent, _ in source_of(frame).around(statement)]
	test = statement.test
	block = statement.body
	if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) and isinstance(block[0], ast.Continue):
		loop = holders[0].body if isinstance(holders[0], ast.For) else []
		test = test.operand
		block = loop[loop.index(statement) + 1 :] if statement in loop else []
	mask = ast.unparse(test).removesuffix(".any()")
	is_mask = not isinstance(test, ast.Name) and getattr(frame.f_locals.get(mask), "dtype", None) is torch.bool
	if statement.orelse or not (block and is_mask) or block[0].lineno == test.end_lineno:
		return None  # on the line of the test, another test in the block would get the same answer
	lines = range(block[0].lineno, (block[-1].end_lineno or 0) + 1)
	outside = {node.id for node in ast.walk(holders[-1]) if isinstance(node, ast.Name) and node.lineno not in lines}

	def is_harmless(target: ast.AST) -> bool:
		if isinstance(target, ast.Subscript):
			return mask in map(ast.unparse, getattr(target.slice, "elts", [target.slice]))
		return isinstance(target, ast.Name) and target.id in frame.f_code.co_varnames and target.id not in outside

	parts = [node for step in block for node in ast.walk(step)]
	writes_by_call = any(getattr(node, "attr", "") in ("index_put_", "__setitem__") for node in parts)
	if writes_by_call or not all(isinstance(step, ast.Assign | ast.AugAssign) for step in block):
		return None
	stored = (node for node in parts if isinstance(getattr(node, "ctx", None), ast.Store))
	return lines if all(map(is_harmless, stored)) else None


def has_other_effects(program: ExportedProgram, file: str, lines: range) -> bool:
	"""Returns whether what these lines call writes or leaves behind a tensor, as a module with state does."""
	places = tuple(f' "{file}", line {line},' for line in lines)
	inside = {node for node in program.graph.nodes if any(at in node.meta.get("stack_trace", "") for at in places)}
	for node in inside:
		name = getattr(node.target, "__name__", "").partition(".")[0]
		if name == "index_put_" and node.meta["stack_trace"].rpartition("File")[2].startswith(places):
			continue
		written: Any = node.args[0] if name.endswith("_") else node
		while written is not node and written in inside and getattr(written.target, "is_view", False):
			written = written.args[0]
		is_tensor = isinstance(node.meta.get("val"), torch.Tensor)
		if is_tensor and not inside.issuperset([written, *node.users]):
			return True
	return False
