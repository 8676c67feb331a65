"""Relatives of the models in patterns.py. A family is one model, with an output for each member."""

from . import dtypes, networks, selection, shapes, signals, spatial
from .family import makers

FAMILIES = makers(dtypes, networks, selection, shapes, signals, spatial)
