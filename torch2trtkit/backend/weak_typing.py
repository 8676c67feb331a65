"""Makes TensorRT 8 follow the graph's types. Left alone, its fp16 flag lets it run any layer in half precision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_OUTPUT_TYPE_ONLY = ("CAST", "IDENTITY", "SHUFFLE")
"""They compute nothing. With a precision on a dynamic shuffle, 8.5 fails in myelinTensorSetMaskDimension."""


def pin_fp32(trt: Any, network: Any, config: Any, is_fp32: Mapping[str, bool]) -> None:
    """Allows fp16, and holds each layer that the graph has in float32 to it.

    The parser names a node's last tensor after the ONNX value. The node's other layers are found by walking back from
    there until the next named tensor.
    """
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    floats = (trt.float32, trt.float16)
    wanted = {name for name, fp32 in is_fp32.items() if fp32}
    for index in reversed(range(network.num_layers)):
        layer = network.get_layer(index)
        outputs = [layer.get_output(number) for number in range(layer.num_outputs)]
        if not any(tensor.name in wanted for tensor in outputs):
            continue
        inputs = [tensor for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None]
        wanted.update(tensor.name for tensor in inputs if tensor.name not in is_fp32)
        if layer.type == trt.LayerType.SHAPE:
            continue
        if layer.type.name not in _OUTPUT_TYPE_ONLY and any(tensor.dtype in floats for tensor in inputs + outputs):
            layer.precision = trt.float32
        for number, tensor in enumerate(outputs):
            if tensor.dtype in floats:
                layer.set_output_type(number, trt.float32)


def fp32_regions(trt: Any) -> Any:
    """An algorithm selector that keeps fused regions in float32.

    TensorRT 8 gives all of a region's inputs and outputs one type, whatever the pins say, which can round boxes.
    """

    class Selector(trt.IAlgorithmSelector):
        def select_algorithms(self, context: Any, choices: Sequence[Any]) -> list[int]:
            if not context.name.startswith("{ForeignNode"):
                return []  # any
            ends = range(context.num_inputs + context.num_outputs)
            types = [[choice.get_algorithm_io_info(end).dtype for end in ends] for choice in choices]
            return [number for number, used in enumerate(types) if trt.float16 not in used]

        def report_algorithms(self, contexts: Any, choices: Any) -> None:
            pass

    return Selector()


def relax_pins(trt: Any, config: Any) -> None:
    """Keeps each pin that a kernel exists for. On 8.5, EfficientNMS_TRT does not build under a strict one."""
    config.clear_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
