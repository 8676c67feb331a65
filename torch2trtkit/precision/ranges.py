"""Measures how large each float tensor of a graph gets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir

from ..passes import edit


class Ranges:
    """The largest magnitude of each value, over the runs observed."""

    def __init__(self) -> None:
        self._peaks: dict[ir.Value, float] = {}
        self._probes: dict[str, ir.Value] = {}

    @contextmanager
    def probes(self, model: ir.Model) -> Iterator[None]:
        """Adds two scalar outputs for each float value, for the length of the block.

        They are computed right after the value, so a run in graph order holds no more tensors than usual.
        """
        graph, added, outputs = model.graph, [], len(model.graph.outputs)
        for value in [*graph.inputs, *(value for node in graph for value in node.outputs)]:
            if value.dtype != ir.DataType.FLOAT:
                continue
            for op_type in ("ReduceMin", "ReduceMax"):
                name = f"torch2trtkit.probe{len(self._probes)}"
                node = ir.node(op_type, [value], {"keepdims": 0}, outputs=[ir.val(name, value.dtype, [])], name=name)
                if (producer := value.producer()) is not None:
                    producer.append(node)
                else:
                    graph[0].prepend(node)
                graph.outputs.append(node.outputs[0])
                added.append(node)
                self._probes[name] = value
        try:
            yield
        finally:
            while len(graph.outputs) > outputs:
                graph.outputs.pop()
            graph.remove(added, safe=True)

    def observe(self, outputs: Mapping[str, np.ndarray]) -> None:
        for name, value in self._probes.items():
            self._peaks[value] = max(self._peaks.get(value, 0.0), _magnitude(outputs[name]))

    def peak(self, value: ir.Value) -> float:
        if value not in self._peaks:
            array = edit.constant(value)
            self._peaks[value] = np.inf if array is None else _magnitude(array)
        return self._peaks[value]


def _magnitude(array: np.ndarray) -> float:
    peak = float(max(-array.min(initial=0), array.max(initial=0)))
    return np.inf if np.isnan(peak) else peak
