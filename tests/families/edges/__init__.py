"""Families for the edge values. Between them they use every rewrite, call and translation."""

from ..family import makers
from . import numbers, orders, signals, spatial

EDGES = makers(numbers, orders, signals, spatial)
