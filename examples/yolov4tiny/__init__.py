"""YOLOv4-tiny from training to a TensorRT engine. docs/detection.md is its manual."""
