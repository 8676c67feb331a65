"""Takes the user's code and folders out of what an export ships. A file's name and a line number stay."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .source import NAME_SCOPES, STACK_TRACE, line_of_trace, quoted_code

if TYPE_CHECKING:
	import onnx_ir as ir

_FRAME = re.compile(r"(?P<place>[^\s:]+:\d+) in [\w.<>]+(?P<quotes>:  )?")
_UNKNOWN_CODE = re.compile(r".*?(?=  \(module |$)", re.MULTILINE)
_ABSOLUTE_PATH = re.compile(r"(?<![\w./\\])(?:[A-Za-z]:[\\/]|/)[^\s'\":,;()]+")


def redacted(value: Any) -> Any:
	"""Returns a string, or JSON data that holds strings, without lines of code and absolute paths."""
	if isinstance(value, dict):
		return {key: redacted(item) for key, item in value.items()}
	if isinstance(value, list | tuple):
		return [redacted(item) for item in value]
	return _ABSOLUTE_PATH.sub(_file_name, _without_code(value)) if isinstance(value, str) else value


def _without_code(text: str) -> str:
	"""Code that another process quoted has no known end, so the rest of its line goes with it."""
	kept = ""
	while frame := _FRAME.search(text):
		kept += text[: frame.start()] + frame["place"]
		text = text[frame.end() :]
		if frame["quotes"]:
			known = [code for code in quoted_code(frame["place"]) if text.startswith(code)]
			text = text.removeprefix(max(known, key=len)) if known else _UNKNOWN_CODE.sub("", text, count=1)
	return kept + text


def _file_name(match: re.Match[str]) -> str:
	"""ONNX names such as /layer1/Conv look like paths, but start with no folder of this machine."""
	parts = re.split(r"[\\/]+", match[0].rstrip("\\/"))
	return parts[-1] if len(parts) > 2 and os.path.isdir(os.sep.join(parts[:2])) else match[0]


@contextmanager
def redacted_model(model: ir.Model) -> Iterator[None]:
	"""Strips a graph's metadata to what may be shipped, and restores it afterwards, as errors need the rest."""
	graphs = [model.graph, *(function.graph for function in model.functions.values())]
	graphs += [subgraph for graph in graphs for subgraph in graph.subgraphs()]
	nodes = [node for graph in graphs for node in graph]
	values = [value for graph in graphs for value in (*graph.inputs, *graph.initializers.values())]
	values += [value for node in nodes for value in node.outputs]
	parts: list[Any] = [model, *graphs, *nodes, *values]
	before = [(part, dict(part.metadata_props), part.doc_string) for part in parts]
	try:
		for part, metadata, doc_string in before:
			# What an ONNX file says of the whole model, such as its class names, is meant for those who run it.
			kept = {key: text for key, text in metadata.items() if part is model or _is_read_back(key)}
			shipped = {key: _places(text) if key == STACK_TRACE else redacted(text) for key, text in kept.items()}
			_describe(part, shipped, redacted(doc_string) if part is model else None)
		yield
	finally:
		for entry in before:
			_describe(*entry)


def _is_read_back(key: str) -> bool:
	return key in (STACK_TRACE, NAME_SCOPES) or "torch2trtkit" in key


@lru_cache(4096)
def _places(trace: str) -> str:
	return str(redacted(line_of_trace(trace) or ""))


def _describe(part: Any, metadata: dict[str, str], doc_string: str | None) -> None:
	part.metadata_props.clear()
	part.metadata_props.update(metadata)
	part.doc_string = doc_string
