"""PyTorch against ONNX Runtime against the engine."""
