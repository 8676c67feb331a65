"""Nine in ten public functions, methods and classes have a docstring."""

import ast

from helpers import ROOT

LEAST_SHARE = 0.9


def public_definitions(scope, prefix=""):
	"""Yields the name and node of each public function and class of a module, and of each such class's members."""
	for node in scope.body:
		if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and not node.name.startswith("_"):
			yield prefix + node.name, node
			if isinstance(node, ast.ClassDef):
				yield from public_definitions(node, f"{prefix}{node.name}.")


def test_nine_in_ten_public_definitions_have_a_docstring():
	docstrings = {
		f"{path.relative_to(ROOT)}:{node.lineno} {name}": ast.get_docstring(node)
		for folder in ("torch2trtkit", "modules")
		for path in sorted((ROOT / folder).rglob("*.py"))
		for name, node in public_definitions(ast.parse(path.read_bytes()))
	}
	missing = [place for place, docstring in docstrings.items() if not docstring]
	share = 1 - len(missing) / len(docstrings)
	assert share >= LEAST_SHARE, "\n".join([f"{share:.1%} of {len(docstrings)} have one. These do not:", *missing])
