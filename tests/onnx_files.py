"""ONNX files as other exporters write them."""

import numpy as np
import onnx


def parse(graph, opset=13, ir_version=8, **weights):
	"""`graph` is in ONNX's text form. A weight is an array, or the shape of a random one."""
	model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> graph {graph}')
	random = np.random.default_rng(0)
	for name, value in weights.items():
		array = random.normal(size=value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
		model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
	return model


def write(path, graph, *versions, **weights):
	onnx.save(parse(graph, *versions, **weights), path)
	return path


def dense(path, seed=0):
	weight = np.random.default_rng(seed).normal(size=(6, 3)).astype(np.float32)
	return write(path, "(float[n, 6] x) => (float[n, 3] y) { y = MatMul(x, w) }", w=weight)


def edit(path, change):
	model = onnx.load(path, load_external_data=False)
	change(model)
	path.write_bytes(model.SerializeToString())
	return path
