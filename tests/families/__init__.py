"""Relatives of the models in patterns.py. A family is one model, with an output for each member."""

from .dtypes import doubles, frames, integers
from .networks import layers, recurrent
from .selection import masks, orders, scans, scatter_reductions, scatters, statistics, tallies
from .shapes import arrangements, sizes, sizes_as_arguments, sizes_through_python
from .signals import complex_numbers, geometry, spectrograms, transforms
from .spatial import (
	adaptive_pools,
	convolutions,
	grid_samples,
	patches,
	pooling_indices,
	regions,
	resampling,
	suppression,
)

FAMILIES = [
	*(sizes, sizes_as_arguments, sizes_through_python, arrangements, layers),
	*(adaptive_pools, pooling_indices, integers, frames, doubles),
	*(masks, orders, statistics, tallies, scans),
	*(scatter_reductions, scatters, patches, suppression, regions, resampling, grid_samples, convolutions),
	*(transforms, complex_numbers, spectrograms, geometry, recurrent),
]
