"""YOLOv4-tiny from training to a TensorRT engine. docs/yolov4tiny.md is its manual."""
