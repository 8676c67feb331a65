"""Finds the line of the user's model behind an exception, a guard or an ONNX node."""

from __future__ import annotations

import ast
import importlib.util
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from functools import cache
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
	import onnx_ir as ir

STACK_TRACE = "pkg.torch.onnx.stack_trace"
LINE = "torch2trtkit.line"
"""Of a node that no operator of the model made."""
NAME_SCOPES = "pkg.torch.onnx.name_scopes"
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CALLER = os.path.join(_OWN_FOLDER, "spec", "signature.py")
_INSTALLED = os.path.isdir(_OWN_FOLDER + "modules")
_MODULES_FOLDER = os.path.join(_OWN_FOLDER if _INSTALLED else os.path.dirname(_OWN_FOLDER[:-1]), "modules", "")
_quoted: dict[str, set[str]] = {}


class Frame(NamedTuple):
	"""A line of a running function. Its text has the file's name, the line's number and its code."""

	file: str
	line: int
	function: str

	def __str__(self) -> str:
		code = linecache.getline(self.file, self.line).strip()
		place = f"{os.path.basename(self.file)}:{self.line}"
		_quoted.setdefault(place.rpartition(" ")[2], set()).add(code)
		return f"{place} in {self.function}" + (f":  {code}" if code else "")


def quoted_code(place: str) -> list[str]:
	"""Returns the lines of code that this process has quoted for a place such as "net.py:41"."""
	return [code for word, lines in [*_quoted.items()] if place.endswith(word) for code in [*lines] if code]


@cache
def _machinery() -> tuple[str, ...]:
	specs = [importlib.util.find_spec(name) for name in ("torch", "onnxscript", "onnx_ir", "sympy")]
	return (
		_OWN_FOLDER,
		_MODULES_FOLDER,
		*(os.path.dirname(spec.origin) + os.sep for spec in specs if spec and spec.origin),
	)


def _installed(file: str) -> bool:
	return "site-packages" in file or "dist-packages" in file


@cache
def is_model_code(file: str) -> bool:
	"""Returns whether `file` is the user's or a model library's, rather than torch's, Python's or this package's."""
	standard = file.startswith(sysconfig.get_path("stdlib")) and not _installed(file)
	return not (standard or file.startswith((*_machinery(), "torch/", "<frozen", "<eval_with_key")))


def is_model_frame(frame: FrameType) -> bool:
	"""Returns whether a frame runs model code, and not NumPy's."""
	return is_model_code(frame.f_code.co_filename) and str(frame.f_globals.get("__name__")).partition(".")[0] != "numpy"


def describe(frames: Iterable[Frame]) -> str | None:
	"""Returns the innermost line of model code; when that is a library's, the user's call into it comes first."""
	generated = ("<string>", "<lambda>")  # torch wraps its decompositions in these
	frames = [frame for frame in frames if is_model_code(frame.file) and (frame.file, frame.function) != generated]
	own = [frame for frame in frames if not _installed(frame.file)]
	return "\n".join(map(str, dict.fromkeys(own[-1:] + frames[-1:]))) or None


def _frame(frame: FrameType, line: int) -> Frame:
	name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
	return Frame(frame.f_code.co_filename, line, name.rpartition("<locals>.")[2])


def in_module(line: str | None, module: str | None) -> str | None:
	"""Adds a module's path to the description of a line. Either may be missing."""
	if line and module:
		return f"{line}  (module {module})"
	return line or (f"module {module}" if module else None)


def of_exception(error: BaseException, model: Any = None) -> str | None:
	"""Returns the model line that raised `error`. With `model`, it also names the innermost running module."""
	entries = list(traceback.walk_tb(error.__traceback__))
	paths = {id(module): path for path, module in model.named_modules()} if model is not None else {}
	running = [path for frame, _ in entries if (path := paths.get(id(frame.f_locals.get("self"))))]
	return in_module(
		describe(_frame(*entry) for entry in entries if is_model_frame(entry[0])), running[-1] if running else None
	)


def model_stack() -> list[Frame]:
	"""Returns the frames of model code that are running, from this package's call of the model inward."""
	frames: list[Frame] = []
	for frame, line in traceback.walk_stack(sys._getframe(1)):
		if (file := frame.f_code.co_filename) == _CALLER:
			return frames[::-1]
		if is_model_code(file):
			frames.append(_frame(frame, line))
	return []


def running_line() -> str | None:
	"""Returns the line of the model that is running, if any."""
	return describe(model_stack())


def format_trace(frames: Iterable[Frame]) -> str:
	"""Formats frames as a Python traceback, the form that torch attaches to graph nodes."""
	return "".join(traceback.format_list([(*frame, None) for frame in frames]))


def of_trace(text: str | None) -> str | None:
	"""Returns the model line in a formatted stack trace, as torch attaches to graph nodes."""
	found = re.findall(r'File "(.+?)", line (\d+), in (\S+)', text or "")
	return describe(Frame(file, int(line), function) for file, line, function in found)


def line_of_trace(text: str) -> str | None:
	"""Returns the model line in a stack trace, or in what a saved file has in its place, such as "net.py:41"."""
	return text if re.fullmatch(r"[^\n/\\]+:\d+(\n[^\n/\\]+:\d+)?", text) else of_trace(text)


def modules_of(node: ir.Node) -> list[str]:
	"""Returns the paths of the modules whose calls an ONNX node is in, outermost first. The model's own is empty."""
	scopes = ast.literal_eval(node.metadata_props.get(NAME_SCOPES, "[]"))
	# The last scope is the operator, and the first part of each path is the wrapper that capture adds.
	return ["", *(scope.partition(".")[2] for scope in scopes[:-1])]


def of_node(node: ir.Node, default: str | None = None) -> str:
	"""Returns the model line and module that an ONNX node came from, or else `default` or its name."""
	line = line_of_trace(node.metadata_props.get(STACK_TRACE, "")) or node.metadata_props.get(LINE)
	return in_module(line, modules_of(node)[-1]) or default or f"node {node.name}"


def innermost_module(stack: Mapping[str, tuple[str, Any]] | None) -> str:
	"""Returns the path of the innermost module in torch's record of the running ones. The model's own is empty."""
	return [*(stack or {"": ("", None)}).values()][-1][0].removeprefix("_export_root.").partition(".")[2]


def of_meta(meta: Mapping[str, Any]) -> str:
	"""Returns the model line and module that a node of torch's graph came from, given the node's `meta`."""
	return in_module(of_trace(meta.get("stack_trace")), innermost_module(meta.get("nn_module_stack"))) or "the model"


def of_message(graph: ir.Graph, message: str) -> str:
	"""Returns the model lines of the first few nodes that a message from TensorRT or ONNX Runtime names."""
	words = set(re.findall(r"\w+", message))
	values = set(re.findall(r'-> "(.+?)"', message))  # TensorRT 8's parser names a node by its output
	named = [node for node in graph.all_nodes() if node.name in words or node.outputs[0].name in values]
	return "\n".join(list(dict.fromkeys(map(of_node, named)))[:3])
