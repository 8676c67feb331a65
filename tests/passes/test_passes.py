"""Each rewrite on a graph of its own is valid at its opset and computes the same. Then the list of passes."""

from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import ints, refused, run
from onnx_files import parse

from torch2trtkit.graph import edit
from torch2trtkit.passes import lower, order
from torch2trtkit.passes.base import IfModified, Rewrite, When
from torch2trtkit.spec import targets


def graph(body="y = Softmax(x)", inputs="float[N,4,H,6] x", output="float[A,B,C,D] y"):
	return ir.from_proto(onnx.shape_inference.infer_shapes(parse(f"({inputs}) => ({output}) {{ {body} }}", 18)))


floats = partial(ints, kind="float")


REWRITES = {
	**{
		f"Reduce{kind}": ints("a", 1, -1) + f"p = Abs(x) y = Reduce{kind}(p, a)"
		for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
	},
	"reduce all": "m = ReduceMax<keepdims = 0>(x) y = Sub(x, m)",
	"reduce none": ints("a") + "y = ReduceMean<noop_with_empty_axes = 1>(x, a)",
	"split uneven": "w = Concat<axis = 1>(x, x) a, b, c = Split<axis = 1, num_outputs = 3>(w) "
	"y = Concat<axis = 1>(c, a, b)",
	"split dynamic": "a, b = Split<axis = -2, num_outputs = 2>(x) y = Concat<axis = 2>(b, a)",
	"pad axes": ints("p", 1, 2, 0, 3) + ints("a", -1, 2) + "y = Pad(x, p, , a)",
	"pad reflect": ints("p", 1, 2) + ints("a", 3) + 'y = Pad<mode = "reflect">(x, p, , a)',
	"resize scales": floats("s", 2, 1.5) + 'y = Resize<axes = [3, 2], mode = "linear", antialias = 0>(x, , s)',
	"resize sizes": ints("s", 9, 4) + 'y = Resize<axes = [2, 3], keep_aspect_ratio_policy = "stretch">(x, , , s)',
	"layer norm": floats("s", 1, 2, 3, 4, 5, 6) + "y = LayerNormalization<epsilon = 0.1>(x, s, s)",
	"layer norm of several axes": "t = Transpose<perm = [0, 2, 1, 3]>(x) s = Constant<value = float[4, 6] {"
	+ ", ".join(map(str, range(24)))
	+ "}>() y = LayerNormalization<axis = 2>(t, s)",
	"instance norm": floats("s", 1, 2, 3, 4) + floats("b", 4, 0, 1, 2) + "y = InstanceNormalization(x, s, b)",
	"triangles": "k = Constant<value_int = -1>() u = Trilu(x, k) l = Trilu<upper = 0>(x) y = Sub(u, l)",
	"boolean triangle": "b = Cast<to = 9>(x) t = Trilu(b) y = Cast<to = 1>(t)",
	"activations": "a = Mish(x) y = HardSwish(a)",
	"is inf": "r = Relu(x) l = Log(r) i = IsInf<detect_positive = 0>(l) y = CastLike(i, x)",
	"shape slice": "s = Shape<start = -3>(x)"
	+ ints("n", -1)
	+ "t = Concat<axis = 0>(n, s) y = Reshape<allowzero = 1>(x, t)",
	"empty": ints("s", 0, 1, 1, 1) + ints("z", 0) + "e = Slice(x, z, z) y = Reshape<allowzero = 1>(e, s)",
	"subgraph": """m = ReduceMin<keepdims = 0>(x) c = Cast<to = 9>(m)
        y = If(c) <then_branch = t () => (float[A,B,C,D] u) { a = Constant<value_ints = [2]>() u = ReduceMax(x, a) },
                   else_branch = e () => (float[A,B,C,D] v) { v = Neg(x) }>""",
}


@pytest.mark.parametrize("opset", [13, 16, 17])
@pytest.mark.parametrize("name", REWRITES)
def test_lowering_keeps_the_result(name, opset):
	original = graph(REWRITES[name])
	lowered = graph(REWRITES[name])
	lower(lowered, targets.find("8.5"), opset)
	onnx.checker.check_model(ir.to_proto(lowered), full_check=True)
	assert lowered.opset_imports[""] == opset
	assert not {node.op_type for node in lowered.graph.all_nodes()} & targets.find("8.5").decomposed
	assert not any(node.attributes for node in lowered.graph if node.op_type == "Shape")
	for shape in ((2, 4, 5, 6), (1, 4, 8, 6)):
		x = np.random.default_rng(0).standard_normal(shape, np.float32)
		np.testing.assert_allclose(run(lowered, x=x), run(original, x=x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
	("body", "opset", "message"),
	[
		("y = ReduceMax(x, a)", 16, "axes that are computed at run time"),
		(
			ints("s", 9, 4) + 'y = Resize<axes = [2, 3], keep_aspect_ratio_policy = "not_larger">(x, , , s)',
			16,
			"keep_aspect",
		),
		('i = Cast<to = 7>(x) y = ScatterElements<reduction = "max">(x, i, x)', 17, "needs opset 18"),
		("y = GridSample(x, x)", 13, "not in opset 13"),
	],
)
def test_what_an_older_opset_cannot_say_is_refused(body, opset, message):
	with refused(message):
		lower(graph(body, "float[N,4,H,6] x, int64[1] a"), targets.find("10"), opset)


def test_a_tiny_epsilon_is_not_simplified_away():
	model = graph("e = Constant<value = float {1e-12}>() d = Add(x, e) y = Div(x, d)")
	lower(model, targets.find("10"), 18)
	assert (run(model, x=np.zeros((1, 4, 1, 6), np.float32)) == 0).all()


def test_defaults_that_tensorrt_misreads_are_written_out():
	inputs = "float[1,4,8,8] x, float[2,4] r, int64[2] i, float[1,9,4] b, float[1,1,9] s, int64[1] k, float[1] t"
	body = 'a = RoiAlign(x, r, i) n = NonMaxSuppression(b, s, k, t) y = ScatterND<reduction = "none">(x, n, a)'
	model = graph(body, inputs)
	lower(model, targets.find("10"), 18)
	roi, nms, scatter = model.graph
	assert roi.attributes["sampling_ratio"].value == 0
	assert nms.inputs[4].const_value.numpy() < -1e38
	assert "reduction" not in scatter.attributes


def names(one):
	if isinstance(one, ir.passes.Sequential):
		return {name for part in one.passes for name in names(part)}
	return {one.name} if isinstance(one, Rewrite) else set()


@pytest.mark.parametrize(
	("name", "expected"),
	[
		("7.0", {"restrict", "downgrade", "narrow_constants"}),
		("8.5", {"restrict", "downgrade"}),
		("10", set()),
		("rtx", {"spell_out_nonzero"}),
	],
)
def test_a_target_gets_only_the_passes_that_it_needs(name, expected):
	target = targets.find(name)
	passes = order.passes_for(target, target.opset)
	assert names(passes) & {"restrict", "downgrade", "narrow_constants", "spell_out_nonzero"} == expected
	model = graph()
	assert passes(model).model is model
	onnx.checker.check_model(ir.to_proto(model), full_check=True)


@pytest.mark.parametrize(
	("rule", "modified"),
	[
		(lambda node, op: None, False),
		(lambda node, op: op("Relu", *node.inputs), True),
		(lambda node, op: edit.set_attribute(node, "axis", 0), True),
	],
	ids=["nothing", "a new node", "an attribute"],
)
def test_a_pass_says_whether_it_modified_the_model(rule, modified):
	followed = []
	passes = IfModified(Rewrite(edit.apply, {"Softmax": rule}), Rewrite(followed.append))
	assert passes(graph()).modified is modified
	assert bool(followed) is modified


def test_a_condition_sees_what_the_earlier_passes_did():
	seen = []
	to_relu = Rewrite(edit.apply, {"Softmax": lambda node, op: op("Relu", *node.inputs)})
	on_relu = When(lambda model: model.graph[0].op_type == "Relu", Rewrite(seen.append))
	ir.passes.Sequential(on_relu, to_relu, on_relu)(graph())
	assert len(seen) == 1
