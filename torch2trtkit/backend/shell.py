"""Writes the commands that remedies ask the user to paste."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Sequence


def command_line(words: Sequence[str], system: str | None = None) -> str:
	"""Quotes a command, or some of its flags, for the shell of `system`. The default is this machine's.

	On Windows it suits both cmd.exe and PowerShell. Where no quoting does, it says that it is for PowerShell.
	"""
	if not (system or sys.platform).lower().startswith("win"):
		return shlex.join(words)
	is_bare = re.compile(r"[\w./\\:=+-]+").fullmatch
	needs_call = not (is_bare(words[0]) or words[0].startswith("-"))
	if not needs_call and not any(re.search(r'[$`%!"\u201c-\u201e]|\s.*\\$', word) for word in words):
		return " ".join(word if is_bare(word) else f'"{word}"' for word in words)
	literal = [word if is_bare(word) else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", word) + "'" for word in words]
	return "in PowerShell: " + "& " * needs_call + " ".join(literal)
