"""Seeded random models made of everyday lines of PyTorch."""
