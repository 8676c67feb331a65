"""Gathers what an export depends on, and reports it. `engine.mismatches` judges it."""

import json
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..artifact.report import table
from ..backend import client
from ..backend.library import CLASSIC, RTX
from ..backend.options import BuildOptions
from ..engine.mismatches import mismatches, precisions, survey_tensorrt

_IMPORT = """
import importlib.util, json, sys
sys.path[:] = [entry for entry in sys.path if entry]
if sys.argv[1] == "torch" and not importlib.util.find_spec("torch"):  # engines run without it
	print("[null, null]")
	sys.exit()
module = importlib.import_module(sys.argv[1])
print("\\n" + json.dumps([module.__version__, getattr(getattr(module, "version", None), "cuda", None)]))
"""


def examine(options: BuildOptions) -> dict[str, Any]:
	"""Gathers the versions of all that an export depends on, the usable precisions, and any problems.

	The machine and TensorRT are those of `options.python`. torch and ONNX Runtime are this Python's.
	"""
	facts = client.survey(None, options) | {"remote": options.python is not None} | survey_tensorrt(options)
	facts |= {name: _imported(name) for name in ("torch", "onnxruntime")}
	return {**facts, "precisions": precisions(facts), "mismatches": list(mismatches(facts))}


def _imported(name: str) -> dict[str, str | None]:
	"""Imports a package in a process of its own, since a broken one can crash, and returns its version or error."""
	run = subprocess.run([sys.executable, "-c", _IMPORT, name], capture_output=True, text=True, errors="replace")
	with suppress(ValueError, IndexError):
		version, cuda = json.loads(run.stdout.splitlines()[-1])
		return {"version": version, "cuda": cuda, "problem": None}
	return {"version": None, "cuda": None, "problem": [f"exit status {run.returncode}", *run.stderr.splitlines()][-1]}


def as_table(facts: Mapping[str, Any]) -> str:
	"""Formats the result of `examine` as a table."""

	def version(name: str) -> str:
		found = facts[name]
		text = found["version"] or ("cannot be imported" if found["problem"] else "not installed")
		return f"{text}, for CUDA {found['cuda']}" if found.get("cuda") else text

	runtimes = [f"{number} ({name})" for name, number in facts["packages"].items() if "cuda-runtime" in name]
	driver = f"{facts['driver'] or 'of unknown version'}, for CUDA up to {facts['driver_cuda']}"
	gpus = [f"{gpu['name']}, compute capability {gpu['compute_capability']}" for gpu in facts["gpus"]]
	rows = [
		("Python", f"{facts['python']} on {facts['system']}, {facts['executable']}"),
		("driver", driver if facts["driver_cuda"] else "none"),
		*(("GPU", gpu) for gpu in gpus or ["none"]),
		("CUDA runtime", ", ".join(runtimes) or "none from pip"),
		("TensorRT", version(CLASSIC)),
		("TensorRT-RTX", version(RTX)),
		("torch", version("torch")),
		("ONNX Runtime", version("onnxruntime")),
		*facts["precisions"].items(),
	]
	for found in facts["mismatches"]:
		rows += [("problem", found["problem"]), ("  mend it", found["remedy"])]
	return table(rows if facts["mismatches"] else [*rows, ("problems", "none")])
