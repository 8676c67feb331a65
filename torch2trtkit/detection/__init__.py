"""All that is particular to torchvision's detectors."""
