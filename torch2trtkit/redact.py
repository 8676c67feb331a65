"""Takes the user's code and folders out of what an export ships. A file's name and a line number stay."""

from __future__ import annotations

import os
import re
from typing import Any

from .source import quoted_code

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
