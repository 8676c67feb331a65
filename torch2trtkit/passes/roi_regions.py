"""Gives the gathers of a detector's RoIAlign a fused region of their own on TensorRT 8.

A region that also reads boxes takes the features in float32, and transposes them slowly. On 8.5 that took longer than
the gathers. A region takes in neither Clip nor Pad, so these serve as fences that change no value.
"""

import onnx_ir as ir

from ..graph.edit import Builder, behind, constant, operand


def fence_roi_align(model: ir.Model) -> None:
    """Fences RoIAlign's table, pixels and weights, where its feature maps are half and of fixed sizes."""
    fences: dict[ir.Value, ir.Value] = {}
    for node in list(model.graph):
        if node.op_type != "Gather" or operand(node).dtype != ir.DataType.FLOAT16:
            continue
        levels = _inputs(behind(operand(node), ["Reshape"]), "Concat")
        blends = [behind(operand(user, 1), ["Unsqueeze"]) for user in node.successors() if user.op_type == "Mul"]
        if not (levels and blends and all(_inputs(level, "Transpose") for level in levels)):
            continue
        taps = [behind(tap, ["Squeeze"]) for tap in (*_inputs(operand(node, 1), "Add"), *_inputs(blends[0], "Mul"))]
        if len(taps) == 4 and all(map(_is_one_column, taps)):
            for reader in filter(None, [node, *(tap.producer() for tap in taps)]):
                if (value := operand(reader)) not in fences:
                    fences[value] = _fenced(Builder(reader), value, is_table=reader is node)
                    fences[fences[value]] = fences[value]
                reader.replace_input_with(0, fences[value])
    model.graph.sort()


def _inputs(value: ir.Value, op_type: str) -> list[ir.Value]:
    """The inputs of the node that makes `value`, if that is an `op_type`."""
    node = value.producer()
    return list(filter(None, node.inputs)) if node is not None and node.op_type == op_type else []


def _is_one_column(value: ir.Value) -> bool:
    """Whether `value` is a slice of axis 3 that a further column leaves as it is."""
    ends = [constant(end) for end in _inputs(value, "Slice")[1:]]
    numbers = [end.item() for end in ends if end is not None and end.size == 1]
    return len(numbers) == len(ends) == 3 and numbers[0] >= 0 and numbers[1:] == [numbers[0] + 1, 3]


def _fenced(op: Builder, value: ir.Value, is_table: bool) -> ir.Value:
    same = op("Clip", value) if is_table else op("Pad", value, op.constant([0] * 7 + [1]), op.constant(0, value.dtype))
    same.type = value.type
    return same
