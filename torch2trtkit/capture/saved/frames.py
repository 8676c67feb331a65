"""Runs a step of a saved graph under frames that have the file and the line which it was written in."""

import itertools
import linecache
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

from ...provenance import source

_TORCH = re.compile(r"-packages/torch/")
_SCRIPTED = re.compile(r'\s*File "(.+)", line (\d{1,6})\n')
_TRACED = re.compile(r"^(.+)\((\d{1,6})\): (\S+)$", re.MULTILINE)
_EXPORTED = re.compile(r'File "(.+?)", line (\d{1,6}), in (\S+)(?:\n {4}(.*))?')
_CALL = (lambda function, *args: function(*args)).__code__
_GLOBALS: dict[str, Any] = {}


class Line(NamedTuple):
	"""A line of the model's source, which may no longer exist."""

	file: str
	number: int
	function: str
	code: str


Lines = tuple[Line, ...]
"""From the outermost call inward."""


@lru_cache(maxsize=2**14)
def lines_of_script(text: str, function: str) -> Lines:
	"""Returns the model's lines in TorchScript's text on a node of `function`."""
	text = text.partition("Serialized ")[0]
	if found := _SCRIPTED.match(text):
		marked = (line for line, below in itertools.pairwise(text.splitlines()) if below.lstrip().startswith("~"))
		return _of_the_model([Line(found[1], int(found[2]), function, next(marked, ""))])
	stack = itertools.takewhile(lambda frame: not re.search(r"torch.jit._trace\.py$", frame[0]), _TRACED.findall(text))
	return _of_the_model([Line(file, int(n), name, linecache.getline(file, int(n))) for file, n, name in stack][::-1])


@lru_cache(maxsize=2**14)
def lines_of_program(text: str) -> Lines:
	"""Returns the model's lines in the stack trace of a program's node."""
	return _of_the_model([Line(file, int(n), name, code) for file, n, name, code in _EXPORTED.findall(text)])


def _of_the_model(lines: Sequence[Line]) -> Lines:
	"""The model may have been saved on another system, where torch lay elsewhere."""
	portable = (line._replace(file=line.file.replace("\\", "/")) for line in lines if source.is_model_code(line.file))
	return tuple(line for line in portable if line.number and not _TORCH.search(line.file))


def call_at(lines: Lines, function: Callable[..., Any], *args: Any) -> Any:
	"""Calls `function` as if `lines` were running."""
	chain: list[Any] = [*(_caller(_registered(line)) for line in lines), function, *args]
	return chain[0](*chain[1:])


def describe(lines: Lines) -> str | None:
	"""Returns the words for `lines` in a message."""
	return source.describe(map(_registered, lines))


def _registered(line: Line) -> source.Frame:
	"""The file gets another name, as the real one may have changed. Its text is indented, so it reads as no Python."""
	file = f"<saved>/{line.file}"
	entry: Any = linecache.cache.setdefault(file, (0, None, [], file))
	entry[2].extend(["\n"] * (line.number - len(entry[2])))
	entry[2][line.number - 1] = f" {line.code.strip()}\n"
	return source.Frame(file, line.number, line.function)


@lru_cache(maxsize=2**14)
def _caller(frame: source.Frame) -> Callable[..., Any]:
	names: Any = {field: frame.function for field in ("co_name", "co_qualname") if hasattr(_CALL, field)}
	return FunctionType(_CALL.replace(co_filename=frame.file, co_firstlineno=frame.line, **names), _GLOBALS)
