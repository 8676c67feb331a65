"""Runs an ONNX file on plain arrays, under Python 3.7 and an old ONNX Runtime. Prints the version and the runs."""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
names = [output.name for output in session.get_outputs()]
arrays = np.load(sys.argv[1] + ".plain.npz")
cases = sorted({key.split()[0] for key in arrays})
for case in cases:
	outputs = session.run(names, {one.name: arrays[f"{case} input {one.name}"] for one in session.get_inputs()})
	for name, actual in zip(names, outputs):
		expected = arrays[f"{case} output {name}"]
		assert actual.shape == expected.shape, (case, name, actual.shape, expected.shape)
		np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=f"case {case}, {name}")
print(onnxruntime.__version__, len(cases))
