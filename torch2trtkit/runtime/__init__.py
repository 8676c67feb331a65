"""The nn.Modules that `load_engine` and `load_onnx` return."""
