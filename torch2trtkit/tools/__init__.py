"""What works on a finished export or an installation: bench, inspect, doctor and Triton."""
