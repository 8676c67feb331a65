"""Gathers the facts that `doctor` judges. Runs in the worker, as loading a broken TensorRT can crash."""

from __future__ import annotations

import platform
import re
import sys
from contextlib import suppress
from importlib import metadata
from typing import Any

from ..errors import ExportError
from . import cuda, library

_RELEVANT = re.compile(r"(tensorrt|nvidia-cu|onnx|torch(vision)?$|numpy$)")


def survey(package: str | None) -> dict[str, Any]:
	"""Returns the version or the import error of a TensorRT package.

	With None, returns this machine's Python, driver, GPUs and relevant packages instead.
	"""
	if package is not None:
		try:
			return {"version": library.load(package).trt.__version__, "problem": None}
		except ExportError as error:
			absent = isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == package
			return {"version": None, "problem": None if absent else str(error.__cause__)}
	packages: dict[str, str] = {}
	for found in metadata.distributions():
		with suppress(Exception):  # a half-removed one has no name
			name = found.metadata["Name"].lower().replace("_", "-")
			if _RELEVANT.match(name):
				packages.setdefault(name, found.version)
	gpus: list[Any] = []
	while (gpu := cuda.describe(len(gpus)))[0]:
		gpus.append({"name": gpu[0], "compute_capability": gpu[1]})
	return {
		"python": platform.python_version(),
		"executable": sys.executable,
		"system": library.system(),
		**cuda.driver(),
		"gpus": gpus,
		"packages": dict(sorted(packages.items())),
	}
