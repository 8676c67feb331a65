"""The `torch2trtkit` command. Each subcommand imports what it needs only when it runs."""

import io
import json
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from ..errors import ExportError, VerificationError, summarize
from .outcome import FAULT, INTERRUPTED, MISMATCH, REFUSED, Outcome
from .parser import parse

FORMAT = 1
"""The version of the JSON output, which docs/cli.md describes."""
_EXPORTER = ("onnxscript", "rich", "safetensors", "torch", "torchvision")


def main(argv: Sequence[str] | None = None) -> int:
	"""Runs the command line, prints the result or the error, and returns the exit status."""
	for stream in (sys.stdout, sys.stderr):
		if isinstance(stream, io.TextIOWrapper):  # a console's code page may lack the letters of a name
			stream.reconfigure(errors="backslashreplace")
	if (arguments := parse(argv)) is None:
		return 0
	try:
		with redirect_stdout(sys.stderr), warnings.catch_warnings():  # a model may print
			warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
			outcome = arguments.run(arguments)
	except ExportError as error:
		print(f"error: {error}", file=sys.stderr)
		outcome = _failure(MISMATCH if isinstance(error, VerificationError) else REFUSED, error)
	except KeyboardInterrupt:
		return INTERRUPTED
	except MemoryError:
		print("error: memory ran out. Lower the largest shapes, or pass fewer samples.", file=sys.stderr)
		outcome = _failure(REFUSED, ExportError("memory ran out."))
	except Exception as error:
		if isinstance(error, ModuleNotFoundError) and error.name in _EXPORTER:
			lack = ExportError(f"this needs {error.name}.", remedy="Install all of torch2trtkit, not runtime-only.")
			print(f"error: {lack}", file=sys.stderr)
			outcome = _failure(REFUSED, lack)
		else:
			traceback.print_exc()
			print("This is a fault in torch2trtkit. Please report it with the lines above.", file=sys.stderr)
			outcome = _failure(FAULT, ExportError(summarize(error)))
	try:
		if text := json.dumps({"format": FORMAT, **outcome.data}, indent=1) if arguments.json else outcome.text:
			print(text, flush=True)
	except BrokenPipeError:  # as after `| head`; Python would complain again at exit
		os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
	return outcome.status


def _failure(status: int, error: ExportError) -> Outcome:
	details: dict[str, Any] = {"what": error.what, "evidence": error.evidence, "remedy": error.remedy}
	return Outcome("", {"error": details}, status)
