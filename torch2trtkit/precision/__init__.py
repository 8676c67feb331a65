"""Precision, written into the graph: TensorRT 11 and RTX have no other way to be told."""

QUANTIZED = ("int8", "fp8")
PRECISIONS = ("fp32", "fp16", "bf16", *QUANTIZED, "best")
