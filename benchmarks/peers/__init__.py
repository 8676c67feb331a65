"""Times engines against PyTorch and the plain ONNX route. docs/performance.md gives the method."""
