"""Random ONNX graphs that do all sorts of things to the batch axis, most of them by accident."""

import math

import numpy as np
import onnx
import onnxruntime as ort
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from torch2trtkit.simulate.session import session_options

BATCH, LENGTH = 3, 2
"""The sizes at which a graph is drawn. The other axes have such sizes too, so that the wrong axes often fit."""
END = 2**63 - 1
INT64 = onnx.TensorProto.INT64
FLOAT = onnx.TensorProto.FLOAT


def run(model, x):
	"""The output, or None if the graph does not run on `x`."""
	try:
		return ort.InferenceSession(model.SerializeToString(), session_options()).run(None, {"x": x})[0]
	except Exception:
		return None


class RandomGraph:
	"""Grows from an input x [batch, length, 6], one step at a time. Each step is a method that starts with `step_`."""

	def __init__(self, seed):
		self.random = np.random.default_rng(seed)
		self.nodes = []
		self.shapes = {"x": (BATCH, LENGTH, 6)}

	def grow(self):
		"""The model up to a new value, or None if the step that was drawn does not run."""
		count = len(self.nodes)
		x = list(self.shapes)[-1]
		step = self.pick([name for name in dir(self) if name.startswith("step_")] + ["step_reshape"] * 4)
		value = getattr(self, step)(x, self.shapes[x], int(self.random.integers(len(self.shapes[x]))))
		inputs = [make_tensor_value_info("x", FLOAT, ["batch", "length", 6])]
		graph = make_graph(self.nodes, "random", inputs, [make_tensor_value_info(value, FLOAT, None)])
		model = make_model(graph, opset_imports=[make_opsetid("", 18)], ir_version=8)
		result = run(model, np.ones(self.shapes["x"], np.float32))
		if result is None or not (0 < result.ndim < 6 and 0 < result.size < 2000):
			del self.nodes[count:]
			return None
		self.shapes[value] = result.shape
		return model

	def pick(self, choices):
		return choices[self.random.integers(len(choices))]

	def coin(self):
		return self.pick([False, True])

	def op(self, op_type, *inputs, outputs=1, **attributes):
		"""Inputs that are not names become constants. Returns one of the outputs."""
		names = [
			value
			if isinstance(value, str)
			else self.op("Constant", value=onnx.numpy_helper.from_array(np.array(value)))
			for value in inputs
		]
		results = [f"v{len(self.nodes)}_{number}" for number in range(outputs)]
		self.nodes.append(make_node(op_type, names, results, **attributes))
		return self.pick(results)

	def weights(self, *shape):
		return self.random.normal(size=shape).astype(np.float32)

	def other(self):
		return self.pick(list(self.shapes)[-3:])

	def size(self, value, axis):
		return self.op("Shape", value, start=axis, end=axis + 1)

	def any_size(self):
		value = self.pick(["x", self.other()])
		return self.size(value, int(self.random.integers(len(self.shapes[value]))))

	def positions(self, size, rank, axis):
		"""0 to `size` along one of `rank` axes."""
		numbers = self.op("Range", 0, self.op("Squeeze", size), 1)
		return self.op("Reshape", numbers, [-1 if place == axis else 1 for place in range(rank)])

	def step_transpose(self, x, shape, axis):
		return self.op("Transpose", x, perm=self.random.permutation(len(shape)).tolist())

	def step_reshape(self, x, shape, axis):
		earlier = self.pick(list(self.shapes))
		if math.prod(self.shapes[earlier]) == math.prod(shape) and self.coin():
			sizes = [self.size(earlier, place) for place in range(len(self.shapes[earlier]))]
		else:
			sizes = [self.pick([[0], [1], [2], [3], self.any_size()]) for _ in range(self.pick([0, 1, 2]))] + [[-1]]
		order = self.pick([range(len(sizes)), self.random.permutation(len(sizes))])
		return self.op("Reshape", x, self.op("Concat", *(sizes[place] for place in order), axis=0))

	def step_flatten(self, x, shape, axis):
		return self.op("Flatten", x, axis=axis + 1)

	def step_squeeze(self, x, shape, axis):
		return self.op(self.pick(["Squeeze", "Unsqueeze"]), x, *self.pick([[], [[axis]], [[axis]]]))

	def step_pair(self, x, shape, axis):
		return self.op(self.pick(["Add", "Mul", "Max", "MatMul"]), x, self.other())

	def step_weights(self, x, shape, axis):
		return self.op("Add", x, self.weights(*(self.pick([1, 1, size]) for size in shape)))

	def step_linear(self, x, shape, axis):
		if len(shape) == 2:
			return self.op("Gemm", x, self.weights(shape[axis], 2), transA=1 - axis)
		return self.op("MatMul", x, self.weights(shape[-1], *self.pick([[], [3]])))

	def step_einsum(self, x, shape, axis):
		other = self.other()
		left, right = ("".join(self.random.permutation(list("abcde"[: len(s)]))) for s in (shape, self.shapes[other]))
		kept = "".join(label for label in sorted({*left, *right}) if self.pick([0, 1, 1]))
		return self.op("Einsum", x, other, equation=f"{left},{right}->{kept}")

	def step_reduce(self, x, shape, axis):
		return self.op(self.pick(["ReduceMax", "ReduceMean"]), x, [axis], keepdims=self.pick([0, 1]))

	def step_normalize(self, x, shape, axis):
		if self.coin():
			return self.op("Softmax", x, axis=axis - len(shape))
		return self.op("LayerNormalization", x, self.weights(*shape[axis:]), axis=axis, epsilon=0.1)

	def step_along(self, x, shape, axis):
		return self.op("CumSum", x, axis) if self.coin() else self.op("Trilu", x)

	def step_slice(self, x, shape, axis):
		start, end = (self.pick([*choices, self.any_size()]) for choices in ([[0], [0], [1], [-1]], [[END], [2], [-1]]))
		return self.op("Slice", x, *self.pick([[start, end, [axis]], [[-1], [-END], [axis], [-1]]]))

	def step_split(self, x, shape, axis):
		return self.op("Split", x, axis=axis, num_outputs=2, outputs=2)

	def step_concat(self, x, shape, axis):
		return self.op("Concat", x, self.pick([self.op("Neg", x), self.other()]), axis=axis)

	def step_pad(self, x, shape, axis):
		return self.op("Pad", x, self.pick([[1, 0], [0, 0], [1, -1]]), "", [axis])

	def step_repeat(self, x, shape, axis):
		counts = [self.pick([[2], self.any_size()]) if place == axis else [1] for place in range(len(shape))]
		return self.op(self.pick(["Tile", "Expand"]), x, self.op("Concat", *counts, axis=0))

	def step_spread_weights(self, x, shape, axis):
		spread = self.op(self.pick(["Tile", "Expand"]), self.weights(self.pick([1, 2])), self.any_size())
		return self.op("Add", x, self.op("Reshape", spread, self.pick([[-1], [-1, 1], [2, -1], [-1, 2]])))

	def step_size_as_number(self, x, shape, axis):
		size = self.any_size()
		number = self.pick([size, self.op("Div", size, self.any_size()), self.op("Min", size, [2])])
		places = self.positions(self.size(x, axis), len(shape), axis)
		return self.op("Add", x, self.op("Cast", self.pick([number, places]), to=FLOAT))

	def step_gather(self, x, shape, axis):
		best = self.op("ArgMax", x, axis=axis, keepdims=1)
		if self.coin():
			return self.op("Gather", *self.pick([(x, 0), (x, [1, 0]), (self.weights(*[12] * 2), best)]), axis=axis)
		if self.coin():
			return self.op("GatherElements", self.pick([x, self.other()]), best, axis=axis)
		return self.op("ScatterElements", x, best, self.op("Cast", best, to=FLOAT), axis=axis)

	def step_flat_gather(self, x, shape, axis):
		table = self.op("Flatten", x, axis=1)
		best = self.op("Sub", self.op("ArgMax", table, axis=1), self.pick([0, 0, 2]))
		stride = self.pick([self.size(table, 1), self.size(table, 1), self.any_size()])
		starts = self.op("Mul", self.positions(self.size(x, 0), 2, 0), stride)
		return self.op("Gather", self.op("Reshape", x, [-1]), self.op("Add", best, starts))

	def step_index_rows(self, x, shape, axis):
		rows = self.positions(self.size(x, 0), 2, 0)
		best = self.op("ArgMax", self.op("Flatten", x, axis=1), axis=1)
		columns = [rows, rows, self.op("Mod", best, 2), self.op("Sub", rows, 1), self.op("Mul", rows, 0)]
		indices = self.op("Concat", *(self.pick(columns) for _ in range(self.pick([1, 2]))), axis=1)
		picked = self.op("GatherND", x, indices)
		return self.pick([picked, self.op("ScatterND", x, indices, self.op("Neg", picked), reduction="add")])

	def step_window(self, x, shape, axis):
		if self.coin():
			return self.op("Conv", x, self.weights(2, *shape[1:2], *[self.pick([1, 2])] * (len(shape) - 2)))
		return self.op("Resize", x, "", np.where(np.arange(len(shape)) == axis, 2, 1).astype(np.float32))

	def step_recurrent(self, x, shape, axis):
		may_be_empty = any(node.op_type in ("Slice", "Split") for node in self.nodes)  # ONNX Runtime would abort
		if len(shape) != 3 or may_be_empty:
			return self.op("Tanh", x)
		return self.op("GRU", x, self.weights(1, 6, shape[2]), self.weights(1, 6, 2), hidden_size=2, outputs=2)

	def body(self, step, x, shape, axis):
		"""The nodes of a step, taken out of the graph, and its result."""
		count = len(self.nodes)
		value = self.op("Identity", step(x, shape, axis))
		nodes = self.nodes[count:]
		self.nodes[count:] = []
		self.nodes += [make_node("Identity", ["x"], [f"unused{count + n}"]) for n in range(len(nodes))]
		return nodes, make_tensor_value_info(value, FLOAT, None)

	def step_branch(self, x, shape, axis):
		on_values = self.op("Greater", self.op("ReduceMean", x, keepdims=0), np.float32(0))
		condition = self.pick([on_values, *[self.op("Equal", self.any_size(), [self.pick([1, 2])])] * 3])
		bodies = (self.body(step, x, shape, axis) for step in (self.step_along, self.step_weights))
		first, second = (make_graph(nodes, "branch", [], [value]) for nodes, value in bodies)
		return self.op("If", condition, then_branch=first, else_branch=second)

	def step_loop(self, x, shape, axis):
		number, more, state = (f"{name}{len(self.nodes)}" for name in ("number", "more", "state"))
		nodes, value = self.body(self.pick([self.step_along, self.step_transpose, self.step_pair]), state, shape, axis)
		inputs = [
			make_tensor_value_info(*item)
			for item in ((number, INT64, []), (more, onnx.TensorProto.BOOL, []), (state, FLOAT, None))
		]
		body = make_graph(nodes, "body", inputs, [inputs[1], value])
		return self.op("Loop", self.pick([2, self.op("Squeeze", self.any_size())]), True, x, body=body)
