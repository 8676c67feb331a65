"""torchvision's Faster R-CNN, from fine-tuning to one engine."""
