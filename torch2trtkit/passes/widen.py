"""Makes every float in a graph float32, so that the other passes meet one kind of graph.

Inputs and outputs stay half if they were. Doubles become float32 there too, as TensorRT has no double.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ..errors import ExportError
from ..graph import edit
from ..provenance import source

FLOAT = ir.DataType.FLOAT
HALF = ir.DataType.FLOAT16
NARROW = (HALF, ir.DataType.BFLOAT16)
_OTHER_FLOATS = (HALF, ir.DataType.DOUBLE)


def widen(model: ir.Model) -> bool:
    """Converts half and double to float32, and returns whether the model computed anything in half.

    Such a model has rounding errors of its own. A model in bfloat16 is refused.
    """
    common.InlinePass()(model)
    common.OutputFixPass()(model)
    graph = model.graph
    half_inputs = [value for value in graph.inputs if value.dtype == HALF]
    half_outputs = [index for index, value in enumerate(graph.outputs) if value.dtype == HALF]

    values = [value for g in (graph, *graph.subgraphs()) for value in (*g.inputs, *g.initializers.values())]
    had_half = bool(half_inputs)
    for node in graph.all_nodes():
        values.extend(node.outputs)
        dtypes = {value.dtype for value in node.outputs}
        had_half |= HALF in dtypes
        if ir.DataType.BFLOAT16 in dtypes:
            raise ExportError(
                "the model computes in bfloat16, which cannot be exported.",
                source.of_node(node),
                remedy='Export model.float() with precision="bf16", and no autocast inside it.',
            )
        for name, attribute in list(node.attributes.items()):
            if name in ("to", "dtype") and attribute.value in _OTHER_FLOATS:
                edit.set_attribute(node, name, int(FLOAT))
            elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in _OTHER_FLOATS:
                edit.set_attribute(node, name, _widened(attribute.value))
    for value in values:
        if value.const_value is not None and value.const_value.dtype in _OTHER_FLOATS:
            value.const_value = _widened(value.const_value)
        if value.dtype in _OTHER_FLOATS:
            value.dtype = FLOAT

    for value in half_inputs:
        uses = value.uses()
        value.type = ir.TensorType(HALF)
        wide = edit.Builder(graph[0]).cast(value, FLOAT)
        for node, index in uses:
            node.replace_input_with(index, wide)
    for index in half_outputs:
        wide = graph.outputs[index]
        narrow = ir.val(f"{wide.name}.half", HALF, wide.shape)
        graph.append(ir.node("Cast", [wide], {"to": int(HALF)}, outputs=[narrow]))
        graph.outputs[index] = narrow
    return had_half


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    array = tensor.numpy()
    largest = np.finfo(np.float32).max
    if array.dtype == np.float64:
        array = np.where(np.isfinite(array), array.clip(-largest, largest), array)
    return ir.tensor(np.asarray(array, np.float32), name=tensor.name)
