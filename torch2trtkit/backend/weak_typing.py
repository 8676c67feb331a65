"""Makes TensorRT 8 follow the graph's types. Left alone, its fp16 flag lets it run any layer in half precision."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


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
        is_cast = layer.type.name in ("IDENTITY", "CAST")
        if not is_cast and any(tensor.dtype in floats for tensor in inputs + outputs):
            layer.precision = trt.float32
        for number, tensor in enumerate(outputs):
            if tensor.dtype in floats:
                layer.set_output_type(number, trt.float32)


def relax_pins(trt: Any, config: Any) -> None:
    """Keeps each pin that a kernel exists for. On 8.5, EfficientNMS_TRT does not build under a strict one."""
    config.clear_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
