"""Moves the factor that zeroes attention's fully masked rows to where TensorRT 8.5 runs it at no cost.

After the second product it is a kernel of its own, and undoes other fusions. Before it, it joins the softmax's kernel.
Later releases fuse the whole of attention, but only with nothing between the softmax and that product.
"""

from __future__ import annotations

import onnx_ir as ir

from . import edit
from .edit import Builder, operand


def zero_in_softmax(model: ir.Model) -> None:
    edit.apply(model, {"Mul": _before_product})


def _before_product(node: ir.Node, op: Builder) -> ir.Value | None:
    mixed, factor = operand(node), operand(node, 1)
    product = mixed.producer()
    if product is None or product.op_type != "MatMul" or len(mixed.uses()) > 1 or mixed.is_graph_output():
        return None
    softmax, values = operand(product).producer(), operand(product, 1)
    if softmax is None or softmax.op_type != "Softmax" or not _is_by_row(factor) or len(values.shape or ()) < 2:
        return None
    weights = op("Mul", operand(product), factor)
    weights.type = mixed.type
    return op("MatMul", weights, values)


def _is_by_row(factor: ir.Value) -> bool:
    return factor.shape is not None and len(factor.shape) > 1 and factor.shape[-1] == 1
