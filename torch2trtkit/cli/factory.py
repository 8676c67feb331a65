"""Makes the model that `export` is given by name."""

import ast
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn
from torch.export import ExportedProgram

from ..capture.model import unwrap
from ..errors import ExportError, summarize
from ..provenance import source
from .model_file import SUFFIXES


def file_of(name: str) -> Path | None:
	"""Returns the path of the saved model that `name` stands for, or None if it stands for a factory."""
	path = Path(os.path.expanduser(name))
	is_named_so = path.suffix.lower() in SUFFIXES and ":" not in path.name
	return path if is_named_so or (os.path.isfile(path) and path.suffix != ".py") else None


def make_model(name: str, settings: Sequence[str]) -> tuple[nn.Module, Any]:
	"""Imports and calls the factory `module:name` or `file.py:name`, with NAME=VALUE `settings` as keywords.

	Returns the model, and the factory's example inputs or None.
	"""
	home, _, attribute = name.rpartition(":")
	if not home or not all(part.isidentifier() for part in attribute.split(".")):
		raise ExportError(
			f"{name!r} names no factory.", remedy="Write package.module:name or file.py:name, or a saved model's path."
		)
	keywords = dict(map(_keyword, settings))
	with _user_code(f"importing {home}"):
		module = _import(home)
	try:
		factory = functools.reduce(getattr, attribute.split("."), module)
	except AttributeError:
		own = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
		own.sort(key=lambda key: getattr(getattr(module, key), "__module__", None) != module.__name__)
		raise ExportError(f"{home} has no {attribute}.", remedy=f"It has: {', '.join(own[:20])}.") from None
	with _user_code(f"calling {attribute}", "Give its arguments with --arg NAME=VALUE, or write a function that does."):
		made: Any = factory if isinstance(factory, nn.Module | ExportedProgram) else factory(**keywords)  # type: ignore[operator]
	model, example = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
	if isinstance(model, ExportedProgram):
		model = unwrap(model)
	if not isinstance(model, nn.Module):
		raise ExportError(f"{attribute} returned a {type(model).__name__}, not a model or (model, example inputs).")
	return model, example


def _keyword(text: str) -> tuple[str, Any]:
	name, equals, value = text.partition("=")
	if not (equals and name.isidentifier()):
		raise ExportError(f"--arg {text} is not like num_classes=10.")
	with suppress(ValueError, SyntaxError):
		return name, ast.literal_eval(value)
	return name, value


def _import(home: str) -> ModuleType:
	"""Imports a module or a .py file so that it finds its neighbours, as under `python file.py` or `python -m`."""
	sys.path.append(os.getcwd())
	if not home.endswith(".py"):
		return importlib.import_module(home)
	if not (path := Path(home).expanduser().absolute()).is_file():
		raise ExportError(f"there is no file {home}.")
	sys.path.insert(0, str(path.parent))
	name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "_factory"
	spec = importlib.util.spec_from_file_location(name, path)
	assert spec is not None and spec.loader is not None
	sys.modules[name] = module = importlib.util.module_from_spec(spec)
	spec.loader.exec_module(module)
	return module


@contextmanager
def _user_code(action: str, remedy: str | None = None) -> Iterator[None]:
	try:
		yield
	except ExportError:
		raise
	except SystemExit as error:
		remedy = 'Put what it runs as a script under `if __name__ == "__main__":`.'
		raise ExportError(f"{action} ended the program.", source.of_exception(error), remedy=remedy) from None
	except Exception as error:
		lines = source.of_exception(error), summarize(error)
		raise ExportError(
			f"{action} failed.", *lines, remedy=remedy if isinstance(error, TypeError) else None
		) from None
