"""Takes ONNX's own node tests through `build_engine`, and judges each ONNX form against the test's stored outputs.

For each operator it takes the one-node test with the shortest name, and of those the first in the alphabet.
Arguments are regular expressions that name other tests.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.backend.test.case.node import collect_testcases
from onnx.numpy_helper import to_array

from torch2trtkit import BuildOptions, ExportError, build_engine, load_onnx

NO_ENGINE_FORM = (
	"String|Regex|Sequence[A-Z]|.*(From|To)Sequence|Optional|Random|Bernoulli|Multinomial|ai.onnx.(ml|.*train)"
)
PLAIN = """
import sys, numpy, tensorrt_rtx as trt
builder = trt.Builder(logger := trt.Logger())
network = builder.create_network(0)
assert (parser := trt.OnnxParser(network, logger)).parse_from_file(sys.argv[1])
config, profile = builder.create_builder_config(), builder.create_optimization_profile()
for tensor in map(network.get_input, range(network.num_inputs)):
	if tensor.is_shape_tensor:
		profile.set_shape_input(tensor.name, *[numpy.load(sys.argv[2])[tensor.name].ravel().tolist()] * 3)
config.add_optimization_profile(profile)
assert builder.build_serialized_network(network, config)
"""


def _operator(test):
	return test.model.graph.node[0].domain + test.model.graph.node[0].op_type


def _chosen(patterns):
	tests = [test for test in collect_testcases() if len(test.model.graph.node) == 1 and "_expanded" not in test.name]
	if patterns:
		return [test for test in tests if re.fullmatch("|".join(patterns), test.name)]
	tests.sort(key=lambda test: (len(test.name), test.name), reverse=True)
	return sorted({_operator(test): test for test in tests}.values(), key=_operator)


def _outcome(test, folder):
	data = test.data_sets[0]
	inputs, expected = ([to_array(x) if isinstance(x, onnx.TensorProto) else x for x in part] for part in data)
	sample = dict(zip((value.name for value in test.model.graph.input), inputs))
	onnx.save(test.model, path := folder / "test.onnx")
	try:
		export = build_engine(
			path, folder / "m.engine", samples=[sample], target="rtx", build=BuildOptions(cache=False, progress=False)
		)
		found = load_onnx(export.onnx_path)(*map(torch.tensor, inputs))
	except ExportError as error:
		np.savez(values := folder / "values.npz", **{n: x for n, x in sample.items() if not isinstance(x, list)})
		failed = subprocess.run([sys.executable, "-c", PLAIN, path, values], capture_output=True).returncode
		return "refused" if failed else "refused, but plain TensorRT builds it", str(error)
	except Exception as error:
		return "raw exception", repr(error)
	try:
		for ours, theirs in zip(found.values() if isinstance(found, dict) else [found], expected, strict=True):
			np.testing.assert_equal((ours.numpy().dtype, ours.shape), (theirs.dtype, theirs.shape))
			np.testing.assert_allclose(ours.numpy(), theirs, test.rtol, test.atol)
	except AssertionError as error:
		return "wrong", str(error)
	return "right", ""


if __name__ == "__main__":
	every, kept = Counter(), Counter()
	for test in _chosen(sys.argv[1:]):
		with tempfile.TemporaryDirectory() as folder:
			result, reason = _outcome(test, Path(folder))
		every[result] += 1
		kept[result] += not re.match(NO_ENGINE_FORM, _operator(test))
		print(f"{test.name}: {result}", *reason.split()[:60], flush=True)
	print("all:", every, "\nwith an engine form:", +kept)
