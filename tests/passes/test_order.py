"""The list of passes: which a target gets, and what they report."""

import onnx
import onnx_ir as ir
import pytest
from onnx_files import parse

from torch2trtkit.graph import edit
from torch2trtkit.passes import order
from torch2trtkit.passes.base import IfModified, Rewrite, When
from torch2trtkit.spec import targets


def graph():
	return ir.from_proto(parse("(float[2,3] x) => (float[2,3] y) { y = Softmax(x) }", 18))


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
