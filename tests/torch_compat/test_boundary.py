"""Only torch_compat uses torch's private parts or patches its globals."""

import ast

import pytest
import torch
from helpers import ROOT
from torch import nn
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

PACKAGE = ROOT / "torch2trtkit"
LIBRARIES = ("torch", "torchvision")


def is_private(name):
	"""A named tuple's `_fields` is public."""
	return name.startswith("_") and not name.startswith("__") and name != "_fields"


INSTANCES = (torch.Tensor, nn.Module(), torch.ops.aten.add.Tensor, SymNode, ShapeEnv)
ON_INSTANCES = {name for holder in INSTANCES for name in dir(holder) if is_private(name)}
ON_INSTANCES |= {"_expr", "_opoverload", "_orig_mod", "fake_mode", "shape_env"}
"""The attributes that give a use away, whatever they are taken from."""


def imports(tree):
	"""Yields each import's node, the name that it binds, what that name stands for, and all that it imports."""
	for node in ast.walk(tree):
		for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
			if isinstance(node, ast.Import):
				root = alias.name.partition(".")[0]
				yield node, alias.asname or root, alias.name if alias.asname else root, alias.name
			elif not node.level:
				full = f"{node.module}.{alias.name}"
				yield node, alias.asname or alias.name, full, full


def is_private_path(path):
	"""Operators such as aten._to_copy are names in a graph, and stay with their rules."""
	root, *parts = path.split(".")
	is_hidden = any(is_private(part) or part == "experimental" for part in parts)
	return root in LIBRARIES and is_hidden and not path.startswith("torch.ops.")


def offences(text):
	"""Returns the lines of a module that use a private part of torch, or patch it."""
	tree = ast.parse(text)
	names = {name: meaning for _, name, meaning, _ in imports(tree)}

	def path(node):
		if isinstance(node, ast.Attribute):
			return f"{path(node.value)}.{node.attr}"
		return names.get(node.id, node.id) if isinstance(node, ast.Name) else "?"

	def is_torchs(node):
		named = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else path(node)
		return named.partition(".")[0] in LIBRARIES

	def offends(node):
		if isinstance(node, ast.Attribute):
			if not isinstance(node.ctx, ast.Load) and (is_torchs(node) or node.attr == "__code__"):
				return True
			on_instance = node.attr in ON_INSTANCES and path(node.value) not in ("self", "aten")
			return on_instance or is_private_path(path(node)) or path(node).endswith((".node.expr", ".node.hint"))
		if not isinstance(node, ast.Call):
			return False
		function, *args = node.args if path(node.func).endswith(".callback") and node.args else [node.func, *node.args]
		called = path(function)
		if called in ("getattr", "hasattr") and isinstance(args[1], ast.Constant):
			return args[1].value in ON_INSTANCES or is_private_path(f"{path(args[0])}.{args[1].value}")
		patches = called in ("setattr", "delattr") or "patch" in called.split(".")
		return patches and any(map(is_torchs, [function, *args[:1]]))

	found = [node for node, _, _, imported in imports(tree) if is_private_path(imported)]
	return sorted({node.lineno for node in [*found, *filter(offends, ast.walk(tree))]})


def test_no_other_folder_uses_or_patches_torchs_private_parts():
	files = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "torch_compat"]
	found = [f"{path.relative_to(PACKAGE)}:{line}" for path in files for line in offences(path.read_text())]
	assert len(files) > 100
	assert not found, "Move these into torch_compat, and list them in test_private_names.py:\n" + "\n".join(found)


HEAD = "import random, torch; import torch.nn.functional as F; from torch import nn; from unittest import mock\n"


@pytest.mark.parametrize(
	"line",
	[
		"import torch._dynamo.config as config",
		"from torch.utils import _pytree",
		"from torch.utils._pytree import tree_map",
		"from torch.fx.experimental.sym_node import SymNode",
		"from torchvision.ops.boxes import _batched_nms_vanilla",
		"torch._check(n > 0)",
		"F._canonical_mask(x)",
		"getattr(torch, '_C')",
		"tensor._version",
		"getattr(node.target, '_schema', None)",
		"size.node.expr",
		"mock.patch.object(nn.Module, '__setattr__', other)",
		"mock.patch('torch.topk', other)",
		"torch.compiler.config.patch(job_id='')",
		"setattr(torch, 'topk', other)",
		"stack.callback(setattr, torch.backends.cudnn, 'allow_tf32', True)",
		"torch.backends.cudnn.allow_tf32 = False",
		"function.__code__ = other",
	],
)
def test_a_private_use_or_a_patch_is_found(line):
	assert offences(HEAD + line) == [2]


@pytest.mark.parametrize(
	"line",
	[
		"torch.ops.aten._to_copy.default",
		"torch.__version__",
		"self._version = 1",
		"mock.patch.object(random, '_urandom', other)",
		"setattr(holder, key, torch.ones(1))",
		"from .torch_compat.symbols import assume",
	],
)
def test_other_code_is_let_through(line):
	assert offences(HEAD + line) == []
