"""Nodes that TensorRT lacks or that onnxscript folds wrongly, against ONNX Runtime on new values."""

import numpy as np
import pytest
import torch
from helpers import slow
from onnx_files import write
from onnxruntime import InferenceSession

from torch2trtkit import load_onnx


@pytest.mark.builds
@pytest.mark.parametrize(
	"nodes",
	[
		"s = Shape<end=1>(x) d = Add(s, less) y = Abs(d)",
		"s = Shape(x) r = Reshape(s, square) y = Gather<axis=0>(r, one)",
		"y = ReduceMean<keepdims=0>(x, a)",
		"y = Slice(x, one, a, a)",
		"p = Conv(x, o) y = DeformConv(x, k, p)",
		slow("r = Round(x) u, y = Unique<sorted=0>(r)"),
	],
)
def test_node(nodes, onnx_path, build_file):
	graph = f"(float[n, 2, 5, 4] x, int64[1] a) => (float[] z) {{ {nodes} z = Cast<to=1>(y) }}"
	write(onnx_path, graph, 19, k=(2, 2, 2, 2), o=(8, 2, 2, 2), one=[1], less=[-6], square=[2, 2])
	export = build_file(onnx_path, samples=[(torch.randn(n, 2, 5, 4), [2]) for n in (4, 2)])
	x, a = torch.randn(3, 2, 5, 4), torch.tensor([-1])
	(expected,) = InferenceSession(onnx_path).run(None, {"x": x.numpy(), "a": a.numpy()})
	np.testing.assert_allclose(load_onnx(export.onnx_path)(x, a), expected, atol=1e-4)
