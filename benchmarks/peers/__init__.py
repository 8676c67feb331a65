"""Times engines against PyTorch and the plain ONNX route. docs/benchmarks.md gives the method."""
