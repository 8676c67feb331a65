"""The clean-up after any edit of a graph."""

import onnx_ir as ir
from onnx_ir.passes import common


def tidy(model: ir.Model) -> None:
	"""Drops dead nodes, makes constants initializers (which is where TensorRT 8 looks), and makes names unique."""
	common.RemoveUnusedNodesPass()(model)
	common.RemoveUnusedFunctionsPass()(model)
	common.RemoveUnusedOpsetsPass()(model)
	common.OutputFixPass()(model)
	common.NameFixPass()(model)
	common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
	common.LiftSubgraphInitializersToMainGraphPass()(model)
