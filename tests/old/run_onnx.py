"""Runs an ONNX file on its test vectors, under Python 3.7 and an old ONNX Runtime. Prints the version and the runs."""

import json
import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
names = [output.name for output in session.get_outputs()]
arrays = np.load(sys.argv[1] + ".npz")
cases = json.loads(arrays["index"].tobytes())["cases"]
for case in cases:
    outputs = session.run(names, {name: arrays[key] for name, key in case["inputs"].items()})
    for name, actual in zip(names, outputs):
        expected = arrays[case["outputs"]["PyTorch"][name]]
        assert actual.shape == expected.shape, (case["name"], name, actual.shape, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=case["name"] + ", " + name)
print(onnxruntime.__version__, len(cases))
