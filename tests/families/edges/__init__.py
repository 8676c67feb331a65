"""Families for the edge values. Between them they use every rewrite, call and translation."""

from .numbers import divisions, elementwise, integers, nans, odd_types, quantized, ranges, reductions, sized
from .orders import extremes, orders, scatters, selections, tallies
from .signals import complex_numbers, layers, matrices, transforms
from .spatial import convolutions, detections, pools, regions, resampling, suppression

EDGES = [
	*(elementwise, divisions, integers, odd_types, reductions, nans, ranges, quantized, sized),
	*(orders, extremes, selections, tallies, scatters),
	*(pools, resampling, convolutions, regions, suppression, detections),
	*(transforms, complex_numbers, matrices, layers),
]
