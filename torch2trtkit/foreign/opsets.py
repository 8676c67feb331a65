"""Brings a file of any opset to the one that the passes are written for."""

from __future__ import annotations

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common

from .. import source
from ..errors import ExportError, summarize
from ..passes import edit
from ..passes.downgrade import fit_schema
from ..passes.edit import Builder, argument, attribute, constant
from ..targets import EXPORTER_OPSET, ir_version
from .attributes import OLD_RESIZE
from .interface import infer

_ASIDE = "torch2trtkit.aside"
_SMALL = 1024
_FUNCTION_DEPTH = 4


def to_exporter_opset(model: ir.Model) -> ir.Model:
    """May change `model`, and return another."""
    opset = model.opset_imports[""]
    if opset < EXPORTER_OPSET:
        model = _up(model, opset)
    elif opset > EXPORTER_OPSET:
        _down(model, opset)
    model.opset_imports[""], model.ir_version = EXPORTER_OPSET, ir_version(EXPORTER_OPSET)
    for node in model.graph.all_nodes():
        node.version = None
    return model


def _up(model: ir.Model, opset: int) -> ir.Model:
    """By ONNX's converter, which gets the large weights as inputs: a protobuf holds only 2 GiB."""
    graph = model.graph
    lines = {node.name: dict(node.metadata_props) for node in graph.all_nodes()}
    weights = {name: v.const_value for name, v in graph.initializers.items() if _is_large(v.const_value)}
    for name in weights:
        graph.inputs.append(graph.initializers.pop(name))
    for node in graph.all_nodes():
        if not onnx.defs.has(node.op_type, opset):  # some exporters use operators ahead of their opset
            node.domain, model.opset_imports[_ASIDE] = _ASIDE, 1
    model.ir_version = ir_version(EXPORTER_OPSET)
    try:
        model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), EXPORTER_OPSET))
    except Exception as error:
        raise ExportError(
            f"the file cannot be converted from opset {opset}.",
            summarize(error),
            remedy="Export it again at opset 13 or later.",
        ) from error
    model.opset_imports.pop(_ASIDE, None)
    for value in [value for value in model.graph.inputs if value.name in weights]:
        model.graph.inputs.remove(value)
        value.const_value = weights[str(value.name)]
        model.graph.register_initializer(value)
    for node in model.graph.all_nodes():
        node.domain = ""
        node.metadata_props.update(lines.get(node.name, {}))
        if node.op_type == "Resize" and opset < 11:  # which the converter overlooks
            for name, setting in OLD_RESIZE.items():
                edit.set_attribute(node, name, setting)
    return model


def _is_large(tensor: ir.TensorProtocol | None) -> bool:
    return tensor is not None and tensor.size > _SMALL


def _down(model: ir.Model, opset: int) -> None:
    for _ in range(_FUNCTION_DEPTH):
        if not (new := [node for node in model.graph.all_nodes() if _is_new(node)]):
            break
        for number, node in enumerate(new):
            _call_definition(model, node, opset, f"{node.op_type}{number}")
        common.InlinePass()(model)
        model.opset_imports.pop(_ASIDE, None)
        infer(model)
    edit.apply(model, {"GridSample": _grid_sample} if opset >= 20 else {})
    for node in model.graph.all_nodes():
        if node.op_type == "DFT" and opset >= 20:
            _dft(node)
        fit_schema(node, opset, EXPORTER_OPSET)


def _is_new(node: ir.Node) -> bool:
    """GroupNormalization of opset 18 was withdrawn, and means something else."""
    return not onnx.defs.has(node.op_type, EXPORTER_OPSET) or node.op_type == "GroupNormalization"


def _call_definition(model: ir.Model, node: ir.Node, opset: int, name: str) -> None:
    """Makes the node a call of the function by which ONNX defines its operator."""
    schema = onnx.defs.get_schema(node.op_type, opset)
    for key, formal in schema.attributes.items():
        if key not in node.attributes and formal.default_value.name:
            node.attributes[key] = ir.serde.deserialize_attribute(formal.default_value)
    try:
        if schema.has_context_dependent_function:  # type: ignore[attr-defined]
            types = [ir.serde.serialize_value(value).type if value else onnx.TypeProto() for value in node.inputs]
            body = schema.get_context_dependent_function(  # type: ignore[attr-defined]
                ir.serde.serialize_node(node).SerializeToString(), [kind.SerializeToString() for kind in types]
            )
            proto = onnx.FunctionProto.FromString(body)
        else:
            proto = schema.function_body
    except Exception:
        proto = onnx.FunctionProto()
    if not proto.node:
        raise ExportError(
            f"{node.op_type} of opset {opset} cannot be written in opset {EXPORTER_OPSET}.",
            source.of_node(node),
            remedy=f"Export the file again at opset {EXPORTER_OPSET}.",
        )
    proto.domain, proto.name = node.domain, node.op_type = _ASIDE, name
    del proto.output[len(node.outputs) :], proto.opset_import[:]
    function = ir.serde.deserialize_function(proto)
    for inner in function.all_nodes():
        inner.metadata_props.update(node.metadata_props)
    model.functions[function.identifier()], model.opset_imports[_ASIDE] = function, 1


def _grid_sample(node: ir.Node, op: Builder) -> None:
    mode = attribute(node, "mode", "linear")
    edit.set_attribute(node, "mode", {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


def _dft(node: ir.Node) -> None:
    axis = -2 if argument(node, 2) is None else constant(argument(node, 2))
    if axis is None:
        raise edit.refusal(node, "has an axis that is computed at run time")
    edit.set_attribute(node, "axis", int(axis) % edit.rank(node))
    node.resize_inputs(min(len(node.inputs), 2))
