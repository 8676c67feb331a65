"""Writes fp16 into a float32 graph. Inputs and outputs keep their types."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from .. import source
from ..passes import edit
from ..passes.simplify import tidy
from .keep import floats, nodes_to_keep
from .ranges import Ranges
from .widen import FLOAT, HALF


def to_fp16(model: ir.Model, ranges: Ranges, exact: Collection[str] = ()) -> list[str]:
    """Converts every node that can be. Returns the model lines left in float32, each with the reason."""
    graph = model.graph
    kept = nodes_to_keep(graph, ranges, exact)
    halves: dict[ir.Value, ir.Value] = {}

    def half(value: ir.Value, op: edit.Builder) -> ir.Value:
        if value not in halves:
            producer, array = value.producer(), edit.constant(value)
            if array is not None:
                halves[value] = op("Constant", value=ir.tensor(array.astype(np.float16)))
                halves[value].name, halves[value].dtype = f"{value.name}.half", HALF
            elif producer is not None and producer.op_type == "Cast" and edit.operand(producer).dtype == HALF:
                halves[value] = edit.operand(producer)
            else:
                halves[value] = op.cast(value, HALF)
        return halves[value]

    # Each converted node is followed by a cast back to float32. The next converted node looks through that cast, and
    # the casts that nothing needs are dropped at the end.
    for node in list(graph):
        indices = [] if node in kept else _convertible_inputs(node, model.opset_imports[""])
        if not indices:
            continue
        op = edit.Builder(node)
        inputs = [half(value, op) if value and index in indices else value for index, value in enumerate(node.inputs)]
        converted = op.node(node.op_type, inputs, node.attributes, len(node.outputs))
        converted.name = node.name
        results = []
        for old, new in zip(node.outputs, converted.outputs):
            new.type = ir.TensorType(HALF) if old.dtype == FLOAT else old.type
            results.append(op.cast(new, FLOAT) if old.dtype == FLOAT else new)
        edit.replace(node, results)
    tidy(model)

    places = {source.of_node(node, "the model").splitlines()[-1]: kept[node] for node in kept if floats(node.outputs)}
    return [f"{place}: {why}" for place, why in places.items()]


def _convertible_inputs(node: ir.Node, opset: int) -> list[int]:
    """The inputs to make half, or none if the operator's float outputs would not all follow them."""
    has_body = any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())
    untyped = any(value is not None and value.dtype is None for value in node.inputs)
    if node.domain != "" or has_body or untyped or node.op_type == "CastLike":
        return []
    schema = onnx.defs.get_schema(node.op_type, opset)
    allows_half = {c.type_param_str for c in schema.type_constraints if "tensor(float16)" in c.allowed_type_strs}

    def variable(formals: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
        return formals[min(index, len(formals) - 1)].type_str  # the last one may be variadic

    indices = [
        index
        for index, value in enumerate(node.inputs[:1] if node.op_type == "Resize" else node.inputs)
        if floats([value]) and variable(schema.inputs, index) in allows_half
    ]
    converted = {variable(schema.inputs, index) for index in indices}
    follows = all(
        variable(schema.outputs, index) in converted
        for index, value in enumerate(node.outputs)
        if value.dtype in (FLOAT, HALF, None) and (value.uses() or value.is_graph_output())
    )
    return indices if follows else []


def value_types(model: ir.Model) -> dict[str, bool] | None:
    """For each named value, whether float32 arithmetic makes it. None for a graph with no half value at all."""
    graph = model.graph
    values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph.all_nodes() for v in node.outputs)]
    if all(value.dtype != HALF for value in values):
        return None

    def is_fp32(value: ir.Value) -> bool:
        node = value.producer()
        return value.dtype == FLOAT or (node is not None and value.dtype != HALF and bool(floats(node.inputs)))

    return {value.name: is_fp32(value) for value in values if value.name}
