"""Replacements for the functions of torch that a trace cannot follow."""
