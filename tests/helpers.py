import inspect
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
import torch
from onnxruntime import InferenceSession
from torch import nn

from torch2trtkit import BuildOptions, ExportError, VerificationError, load_engine, load_onnx
from torch2trtkit.simulate.session import Session
from torch2trtkit.spec import targets
from torch2trtkit.spec.precisions import FORMATS

QUIET = BuildOptions(progress=False)
ROOT = Path(__file__).parents[1]
OLD = ROOT / ".venv-old"
BATCH = {"x": {0: (1, 4, 8)}}


class Net(nn.Module):
	"""A model of one input, from a function of the model and that input."""

	def __init__(self, function, **parts):
		super().__init__()
		self.function = function
		for name, part in parts.items():
			setattr(self, name, part)
		self.eval()

	def forward(self, x):
		return self.function(self, x)


class Pair(Net):
	def forward(self, x, y):
		return self.function(self, x, y)


_UNPACKED = tempfile.TemporaryDirectory()
DATA = Path(_UNPACKED.name)
"""An export in each stored format, as its release wrote it."""
for archive in (ROOT / "tests" / "data").glob("*.tar.xz"):
	with tarfile.open(archive) as packed:
		packed.extractall(DATA, filter="data")


def slow(*values):
	return pytest.param(*values, marks=pytest.mark.slow)


def skip_without(precision, builder):
	if FORMATS[precision] not in targets.find(builder.target).offers(builder.compute_capability):
		pytest.skip(f"{builder} has no {precision}")


def mlp():
	return Net(lambda m, x: m.b(m.a(x).relu()), a=nn.Linear(6, 16), b=nn.Linear(16, 3))


def convnet():
	body = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3, stride=2))
	nn.init.normal_(body[1].running_mean)
	return Net(lambda m, x: m.body(x).flatten(2).amax(2), body=body)


def assert_matches(loaded, model, *args, tolerance=1e-4, **kwargs):
	"""`loaded` is a module, or the path of an export."""
	loaded = load_onnx(loaded) if isinstance(loaded, Path) else loaded
	with torch.no_grad():
		expected = model(*args, **kwargs)
	torch.testing.assert_close(loaded(*args, **kwargs), expected, rtol=tolerance, atol=tolerance)


def load_best(export):
	return load_engine(export.engine_path) if export.status == "verified" else load_onnx(export.onnx_path)


def types(path, op_type):
	return [node.inputs[0].dtype.name for node in nodes(path, op_type)]


def ints(name, *values, kind="int64"):
	"""A constant, in ONNX's text form."""
	return f"{name} = Constant<value = {kind}[{len(values)}] {{{', '.join(map(str, values))}}}>() "


def nodes(path, op_type=None):
	return [node for node in ir.load(path).graph.all_nodes() if op_type in (None, node.op_type)]


def operators(path):
	return {node.op_type for node in nodes(path)}


def on_weights(change):
	def fault(graph):
		for value in graph.initializers.values():
			value.const_value = ir.tensor(change(value.const_value.numpy()), name=value.name)

	return fault


def session_of(model):
	return InferenceSession(ir.to_proto(model).SerializeToString())


def run(model, **inputs):
	return session_of(model).run(None, inputs)[0]


def run_rounded(path, **inputs):
	"""The one output of a graph, rounded as a GPU would."""
	(result,) = Session(path, (), (), rounded=True).run({name: np.asarray(x) for name, x in inputs.items()}).values()
	return torch.tensor(result)


def refused(match=None):
	return pytest.raises(ExportError, match=match)


def mismatched(match):
	return pytest.raises(VerificationError, match=match)


def line_of(function, text):
	"""How an error names the line of `function` that holds `text`."""
	lines, first = inspect.getsourcelines(function)
	number = next(first + offset for offset, line in enumerate(lines) if text in line)
	return f"{Path(inspect.getsourcefile(function)).name}:{number} in"


def snapshot(folder):
	return {path.name: path.read_bytes() if path.is_file() else None for path in folder.iterdir()}


def edit_manifest(path, change):
	manifest = Path(f"{path}.json")
	data = json.loads(manifest.read_text())
	change(data)
	manifest.write_text(json.dumps(data))


def script(module, *arguments):
	command = [sys.executable, "-m", module, *map(str, arguments)]
	return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


def script_output(module, *arguments):
	run = script(module, *arguments)
	assert run.returncode == 0, run.stderr
	return run.stdout


def old_python(environment, name, path):
	"""The output of a script in tests/old/, in an environment that `make test-old` sets up."""
	command = [OLD / environment / "bin" / "python", Path(__file__).with_name("old") / name, path]
	run = subprocess.run(command, capture_output=True, text=True)
	assert run.returncode == 0, run.stderr
	return run.stdout
