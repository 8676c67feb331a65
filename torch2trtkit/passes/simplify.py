"""Target-independent clean-up.

onnxscript's own `optimize` is not used. Its default rules drop an addition of any constant under 1e-8, such as the
epsilon that guards a division, and write the exporter's shape annotations into Reshape even where those are stale.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import rewriter
from onnxscript.rewriter.rules import common as rules

from ..graph import edit
from ..graph.edit import Builder, argument, constant, operand, predecessor
from ..provenance.source import NAME_SCOPES, STACK_TRACE
from .decompose import spell_out_batch_statistics
from .folding import fold_constants
from .tidy import tidy
from .weights import fold_into_weights

_RULES = (
	rules.cast_constant_of_shape_rule,
	rules.cast_constant_of_shape_without_value_rule,
	rules.collapse_slice_rule,
	rules.fuse_batchnorm_into_conv_rule,
	rules.no_op_cast_rule,
	rules.no_op_transpose_rule,
	rules.remove_optional_bias_from_conv_rule,
	rules.squeeze_reshape_1d_rule,
	rules.transpose_transpose_rule,
)


def simplify(model: ir.Model) -> None:
	"""Folds constants, fuses what follows a convolution into its weights, and merges duplicate nodes."""
	edit.apply(model, {"BatchNormalization": spell_out_batch_statistics})  # the fusing rule ignores the mode
	weights = model.graph.initializers
	for name in [f"{name}_bias" for name in weights if f"{name}_bias" in weights]:  # the name that it gives a new bias
		weights[name].name = f"{name}.own"
	with _convolutions_keep_their_origin(model):
		for _ in range(2):  # a rule can expose more constants
			fold_constants(model)
			rewriter.RewritePass(_RULES)(model)
	fold_into_weights(model)
	shorten_normalize(model)
	tidy(model)
	common.DeduplicateInitializersPass()(model)
	common.CommonSubexpressionEliminationPass()(model)
	tidy(model)


@contextmanager
def _convolutions_keep_their_origin(model: ir.Model) -> Iterator[None]:
	"""A fused node gets the keys of all its parts, and where they clash the last one's: the batch norm's."""
	spares = {key: f"{key}.of_convolution" for key in (STACK_TRACE, NAME_SCOPES)}
	for props in (node.metadata_props for node in model.graph.all_nodes() if node.op_type == "Conv"):
		props.update({spare: props[key] for key, spare in spares.items() if key in props})
	yield
	for props in (node.metadata_props for node in model.graph.all_nodes()):
		props.update({key: props.pop(spare) for key, spare in spares.items() if spare in props})


def shorten_normalize(model: ir.Model) -> None:
	"""Replaces the Clip and Expand of each `F.normalize`, which TensorRT runs as kernels of their own, with one Max."""
	edit.apply(model, {"Div": _by_norm})


def _by_norm(node: ir.Node, op: Builder) -> ir.Value | None:
	"""x / expand(clip(norm(x), floor)) is x / max(norm(x), floor), if the expansion is to the shape of x."""
	x = operand(node)
	clip = predecessor(predecessor(node, "Expand", index=1), "Clip")
	if clip is None or argument(clip, 1) is None or argument(clip, 2) is not None:
		return None
	if predecessor(clip, "ReduceL1", "ReduceL2") is None or x.shape is None or x.shape != operand(node, 1).shape:
		return None
	if any(not isinstance(size, int) and size.value is None for size in x.shape):
		return None
	floored = op("Max", operand(clip), operand(clip, 1))
	floored.type = clip.outputs[0].type
	floored.shape = clip.outputs[0].shape
	return op("Div", x, floored)


def drop_needless_zeroing(model: ir.Model) -> None:
	"""Drops the product with which attention zeroes the rows that its mask hides, where a constant mask hides none."""
	edit.apply(model, {"Mul": _bypass})


def _bypass(node: ir.Node, op: Builder) -> None:
	mixed = operand(node)
	result = node.outputs[0]
	if predecessor(predecessor(node, "MatMul"), "Softmax") is None or result.is_graph_output():
		return
	factors = constant(operand(node, 1))
	if factors is not None and (factors == 1).all() and mixed.shape is not None and mixed.shape == result.shape:
		result.replace_all_uses_with(mixed)
