"""Precision, written into the graph: TensorRT 11 and RTX have no other way to be told."""
