"""Adds an output that reports int64 arithmetic whose result does not fit int32, for a target that has no int64."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes import common

from ..graph.edit import KEEP_FP32, WRAPS, Builder
from ..graph.wide_integers import arithmetic_on_numbers
from ..spec.shapes import OVERFLOW

_LARGEST = 2**31 - 2**10
"""The largest magnitude that passes. It leaves room for the rounding of float32, in which the results are tested."""


def needs_overflow_output(model: ir.Model) -> bool:
    """Returns whether `add_overflow_output` would change the graph."""
    return all(value.name != OVERFLOW.name for value in model.graph.outputs) and bool(_watched(model))


def add_overflow_output(model: ir.Model) -> None:
    """Repeats in float32 each operation that could wrap, and adds the output `OVERFLOW`, which is 0 unless one did.

    The first operation to wrap still has right operands, so it is always seen.
    """
    graph = model.graph
    total = None
    for node in _watched(model):
        op = Builder(node, model.opset_imports[""])
        op.metadata[KEEP_FP32] = "it tests whether integers fit int32"
        excess = op("Relu", op("Sub", op("Abs", _in_float32(node, op)), op.number(_LARGEST)))
        excess = op.reduce("ReduceSum", op("Reshape", excess, op.constant([-1])), [0])
        total = excess if total is None else op("Add", total, excess)
    assert total is not None
    total.name = OVERFLOW.name
    total.dtype = ir.DataType.FLOAT
    total.shape = ir.Shape(OVERFLOW.shape)
    graph.outputs.append(total)
    for node in graph:
        if node.outputs[0].dtype is None and KEEP_FP32 in node.metadata_props:
            node.outputs[0].dtype = ir.DataType.FLOAT
    common.NameFixPass()(model)


def _watched(model: ir.Model) -> list[ir.Node]:
    return [node for node in arithmetic_on_numbers(model) if WRAPS not in node.metadata_props]


def _in_float32(node: ir.Node, op: Builder) -> ir.Value:
    numbers = len(node.inputs) if node.op_type in ("Add", "Mul", "Sub") else 1  # any other input holds axes
    operands = [op.cast(value, ir.DataType.FLOAT) for value in node.inputs[:numbers] if value]
    if node.op_type == "Cast":
        return operands[0]
    return op.node(node.op_type, [*operands, *node.inputs[numbers:]], node.attributes, 1).outputs[0]
