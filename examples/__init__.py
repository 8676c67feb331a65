"""Run each from the root of the clone, as in `python -m examples.fasterrcnn`."""
