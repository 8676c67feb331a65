"""The backend of torch.compile: runs the pieces of a graph that convert on TensorRT, and the rest in PyTorch."""
