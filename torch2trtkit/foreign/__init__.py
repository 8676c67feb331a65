"""ONNX files as the source of an engine: reading them, repairing them, and running them as the reference."""
