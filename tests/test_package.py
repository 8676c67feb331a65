"""The command line, lazy imports, docstrings, and installation outside the checkout."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import QUIET, ROOT

import torch2trtkit

MODULES = """
import pickle, sys
import torch2trtkit.modules
from torch2trtkit.modules import NMS
assert type(pickle.loads(pickle.dumps(NMS()))) is NMS and NMS.__module__ == "torch2trtkit.modules.nms"
assert not {"modules", "onnx", "onnxruntime"} & set(sys.modules)
print(torch2trtkit.modules.__file__)
"""


def python(*arguments, **options):
	return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def imported(run):
	return {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


def copy_source(folder):
	for name in ("modules", "torch2trtkit"):
		shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))


def test_every_public_name_resolves():
	assert [getattr(torch2trtkit, name).__name__ for name in torch2trtkit.__all__] == torch2trtkit.__all__


@pytest.mark.parametrize("words", [[], ["--help"]])
def test_help_loads_nothing_heavy(words):
	run = python("-X", "importtime", "-m", "torch2trtkit", *words)
	assert run.returncode == 0 and "verify" in run.stdout and "doctor" in run.stdout
	assert "argparse" in imported(run) and not imported(run) & {"torch", "numpy", "onnx"}


@pytest.mark.builds
def test_verify_needs_no_torch(export_mlp, engine_path, best_status):
	export_mlp(build=QUIET)
	run = python("-X", "importtime", "-m", "torch2trtkit", "verify", engine_path)
	assert "numpy" in imported(run) and not imported(run) & {"torch", "onnx", "onnxruntime"}
	if best_status == "verified":
		assert run.returncode == 0 and "verified" in run.stdout
	else:
		assert run.returncode == 2 and "cannot run here" in run.stderr and "Traceback" not in run.stderr


def test_the_modules_import_from_a_bare_checkout(tmp_path):
	copy_source(tmp_path)
	assert python("-c", MODULES, cwd=tmp_path).stdout.strip() == str(tmp_path / "modules" / "__init__.py")


def test_the_modules_import_from_this_environments_install(tmp_path):
	assert Path(python("-c", MODULES, cwd=tmp_path, check=True).stdout.strip()).parent.name == "modules"
	assert "ModuleNotFoundError" in python("-c", "import modules", cwd=tmp_path).stderr


@pytest.mark.parametrize(
	("module", "heavy"),
	[
		("backend.worker", {"torch", "onnx", "onnx_ir", "rich"}),
		("runtime.engine", {"torch._dynamo", "torch.onnx._internal.exporter._core", "onnxscript", "torchvision"}),
	],
)
def test_a_module_loads_only_what_it_needs(module, heavy):
	run = python("-X", "importtime", "-c", f"import sys, torch2trtkit.{module}; print(*sys.modules)", check=True)
	assert not heavy & {*imported(run), *run.stdout.split()}


@pytest.mark.builds
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_exports(origin, tmp_path, best_status):
	if python("-m", "pip", "--version").returncode or not shutil.which("git"):
		pytest.skip("needs pip and git")
	source = tmp_path / "source"
	site = tmp_path / "site"
	copy_source(source)
	for name in ("setup.cfg", "pyproject.toml", "README.md"):
		shutil.copy(ROOT / name, source)
	offline = ["--no-deps", "--no-index", "--no-build-isolation"]
	if origin == "wheel":
		python("-m", "pip", "wheel", *offline, "-w", tmp_path, source, check=True)
		requirement = next(tmp_path.glob("*.whl"))
	else:
		for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test"]):
			subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
		requirement = f"git+{source.as_uri()}"
	python("-m", "pip", "install", *offline, "--target", site, requirement, check=True)

	script = """
import torch, torch2trtkit
print(torch2trtkit.__file__, torch2trtkit.export_engine(torch.nn.Linear(2, 2), torch.randn(1, 2), "a.engine").status)
"""
	there = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}, "check": True}
	run = python("-c", script, **there)
	assert run.stdout.split() == [str(site / "torch2trtkit" / "__init__.py"), best_status]
	assert (site / "torch2trtkit" / "py.typed").exists()
	installed = {path.relative_to(site / "torch2trtkit") for path in site.glob("torch2trtkit/**/*.py")}
	assert installed >= {path.relative_to(source / "torch2trtkit") for path in source.glob("torch2trtkit/**/*.py")}
	assert python("-c", MODULES, **there).stdout.strip() == str(site / "torch2trtkit" / "modules" / "__init__.py")
	assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "torch2trtkit"}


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
