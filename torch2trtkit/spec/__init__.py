"""Targets, precisions, shapes and signatures, as plain data."""
