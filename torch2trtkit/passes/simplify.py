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
from ..provenance.source import NAME_SCOPES, STACK_TRACE
from .decompose import spell_out_batch_statistics
from .folding import fold_constants
from .normalize import shorten_normalize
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
