"""Editing and analysing ONNX graphs."""
