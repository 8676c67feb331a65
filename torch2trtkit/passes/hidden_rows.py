"""Makes it cheaper for attention to zero the rows that its mask hides throughout.

Right after attention, that product is a kernel of its own in every layer. It is dropped where a constant mask hides no
row. Where all heads share the mask, it moves past the output projection, where it can fuse with the bias and the norm.
"""

from __future__ import annotations

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, attribute, constant, operand

_HEADS_LAST = [0, 2, 1, 3]


def defer_zeroing(model: ir.Model) -> None:
    """Drops or moves each product of attention's result with a factor for each row."""
    edit.apply(model, {"Mul": _defer})


def _defer(node: ir.Node, op: Builder) -> None:
    mixed = operand(node, 0)
    seen = operand(node, 1)
    result = node.outputs[0]
    if not _comes_from(mixed, "MatMul", "Softmax") or mixed.shape is None or mixed.shape != result.shape:
        return
    if (factors := constant(seen)) is not None and (factors == 1).all():
        if not result.is_graph_output():
            result.replace_all_uses_with(mixed)
    elif _comes_from(seen, "ReduceMax", "Where") and _is_one_for_each_row(seen) and (product := _projection(result)):
        result.replace_all_uses_with(mixed)
        op = Builder(product, op.opset)
        rows = op("Squeeze", seen, op.constant([1]))
        edit.replace(product, [op("Mul", op("MatMul", *product.inputs), rows)])


def _comes_from(value: ir.Value, last: str, before: str) -> bool:
    node = value.producer()
    source = operand(node).producer() if node is not None and node.op_type == last else None
    return source is not None and source.op_type == before


def _is_one_for_each_row(seen: ir.Value) -> bool:
    return seen.shape is not None and len(seen.shape) == 4 and seen.shape[1] == seen.shape[3] == 1


def _projection(heads: ir.Value) -> ir.Node | None:
    """The product with a weight that alone reads [batch, heads, rows, width], as [batch, rows, heads * width]."""
    chain = []
    value = heads
    for op_type in ("Transpose", "Reshape", "MatMul"):
        if value.is_graph_output() or [(user.op_type, index) for user, index in value.uses()] != [(op_type, 0)]:
            return None
        chain.append(value.consumers()[0])
        value = chain[-1].outputs[0]
    transpose, reshape, product = chain
    split = transpose.outputs[0].shape
    joined = reshape.outputs[0].shape
    weight = operand(product, 1).shape
    if split is None or joined is None or weight is None or list(attribute(transpose, "perm", ())) != _HEADS_LAST:
        return None
    keeps_rows = len(joined) == 3 and joined[:2] == split[:2] and not joined.has_unknown_dim()
    return product if keeps_rows and len(weight) == 2 else None
