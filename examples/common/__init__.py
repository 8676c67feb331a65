"""What the detection examples share."""
