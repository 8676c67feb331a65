"""Each rule gives what its operator does, over the operator's settings. Run eagerly, with no export."""

import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from families.spatial import boxes
from hypothesis import assume, given
from hypothesis import strategies as st

from torch2trtkit.operators.rewrites import embeddings, pooling, resample, spectral, triangles
from torch2trtkit.operators.rewrites.rules import RULES, Context, aten
from torch2trtkit.spec import targets

vision = torch.ops.torchvision
CONTEXT = Context(
	targets.find("rtx"), 20, SimpleNamespace(most=int, between=lambda size: (size, size), each=lambda sizes: None)
)
seeds = st.integers(0, 2**16)
flags = st.booleans()


def pairs(low, high):
	return st.lists(st.integers(low, high), min_size=2, max_size=2)


def check(operator, *args, context=CONTEXT, part=slice(None), tolerance=2e-5, **options):
	operator = getattr(operator, "default", operator)
	expected = operator(*args, **options)
	actual = RULES[operator](context, *args, **options)
	if not isinstance(expected, torch.Tensor):
		expected = tuple(expected)[part]
		actual = tuple(actual)[part]
	torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def noise(seed, *shape):
	torch.manual_seed(seed)
	return torch.randn(shape)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_integer_operators_at_the_ends_of_their_types(dtype):
	limits = torch.iinfo(dtype)
	values = [n for n in (limits.min + 1, -77, -2, -1, 0, 1, 2, 77, limits.max - 1, limits.max) if n >= limits.min]
	a, b = torch.cartesian_prod(*[torch.tensor(values, dtype=dtype)] * 2).unbind(1)
	for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
		check(getattr(aten, name).Tensor, a, b)
	for count in range(limits.bits):
		for name in ("bitwise_left_shift", "bitwise_right_shift"):
			check(getattr(aten, name).Tensor_Scalar, a, count)
	for operator in (aten.floor_divide, aten.remainder.Tensor, aten.fmod.Tensor):
		check(operator, a[b != 0], b[b != 0])


def test_atan2_at_zeros_and_infinities():
	values = torch.tensor([-math.inf, -2, -1e-30, -0.0, 0, 1e-30, 2, math.inf])
	check(aten.atan2, *torch.cartesian_prod(values, values).unbind(1))


@given(seeds, st.integers(1, 1200), flags, st.sampled_from([2, 50, 10**6]))
def test_sorting_and_searching(seed, length, flag, spread):
	x = (noise(seed, 2, length) * spread).long()
	check(aten.sort.stable, x, stable=True, dim=1, descending=flag)
	check(aten.searchsorted.Tensor, x.sort().values, x[:, :9] + torch.arange(2)[:, None], right=flag)
	check(aten.mode, x[:, :40], part=slice(1))
	check(aten._unique2, x, True, True, True)
	check(aten.histc, x.float(), 7, *((-1.5, 2.5) if flag else ()))


@given(seeds, st.sampled_from(["sum", "prod", "mean", "amax", "amin"]), flags, st.integers(-3, 2), flags, flags)
def test_scatters(seed, how, with_self, dim, integers, native):
	x, source = (noise(seed, *shape) * 2 for shape in ((3, 4, 5), (6, 6, 6)))
	x, source = (x.long(), source.long()) if integers else (x, source)
	index = torch.randint(x.shape[dim], [6 if axis == dim % 3 else n - seed % 2 for axis, n in enumerate(x.shape)])
	context = Context(targets.find("10" if native else "rtx"), 18, CONTEXT.bounds)
	check(aten.scatter_reduce.two, x, dim, index, source, how, include_self=with_self, context=context)


@given(seeds, pairs(5, 12), pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 4))
def test_fold(seed, sizes, kernel, dilation, padding, stride):
	assume(all(d * (k - 1) < n + 2 * p for n, k, d, p in zip(sizes, kernel, dilation, padding)))
	patches = F.unfold(noise(seed, 2, 2, *sizes), kernel, dilation, padding, stride)
	check(aten.col2im, patches, sizes, kernel, dilation, padding, stride)


@given(seeds, pairs(7, 12), pairs(1, 4), pairs(1, 4), pairs(0, 2), pairs(1, 2), flags, flags)
def test_pooling(seed, sizes, kernel, stride, padding, dilation, ceil_mode, with_padding):
	x = noise(seed, 2, 2, *sizes).round()
	padding = [min(p, k // 2) for p, k in zip(padding, kernel)]
	check(aten.max_pool2d_with_indices, x, kernel, stride, padding, dilation, ceil_mode)
	settings = (kernel, stride, padding, ceil_mode, with_padding, seed % 3 or None)
	torch.testing.assert_close(pooling.average(x, 2, *settings), F.avg_pool2d(x, *settings))


@given(seeds, pairs(1, 40), pairs(2, 25), flags)
def test_resizing(seed, old, new, corners):
	x = noise(seed, 1, 2, *old)
	for name in ("_adaptive_avg_pool2d", "adaptive_max_pool2d"):
		check(getattr(aten, name), x, new)
	for name in ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
		check(getattr(aten, name), x, new, corners, tolerance=1e-4)
	for operator in (aten.upsample_nearest2d.vec, aten._upsample_nearest_exact2d.vec):
		check(operator, x, [old[0] * 2 + new[0], new[1]], None)


@given(seeds, st.integers(0, 2), st.integers(0, 2), flags, flags)
def test_grid_sample(seed, mode, padding, corners, volume):
	sizes = (3, 4, 5) if volume and mode != 2 else (1 + seed % 4, 5)
	x = noise(seed, 2, 2, *sizes)
	grid = torch.randn(2, *sizes, len(sizes)) * 1.5
	context = Context(targets.find("8.4"), 13, CONTEXT.bounds)
	check(aten.grid_sampler, x, grid, mode, padding, corners, context=context, tolerance=1e-4)


@given(seeds, pairs(1, 3), st.integers(-1, 3), flags, st.sampled_from([0.25, 1.0]))
def test_regions(seed, bins, ratio, aligned, scale):
	x = noise(seed, 2, 2 * bins[0] * bins[1], 9, 14)
	rois = torch.cat([torch.randint(2, (6, 1)), boxes(6, 16) / scale], 1)
	check(vision.roi_align, x, rois, scale, *bins, ratio, aligned)
	check(vision.ps_roi_align, x, rois, scale, *bins, ratio, part=slice(1))
	for operator in (vision.roi_pool, vision.ps_roi_pool):
		check(operator, x, rois, scale, *bins, part=slice(1))


@given(seeds, st.sampled_from([1, 2, 7, 12, 513, 1009, 2048]), st.integers(0, 2), flags)
def test_transforms(seed, length, normalization, flag):
	x = noise(seed, 3, length)
	tolerance = 2e-5 * (1 + length**0.5)
	check(aten._fft_r2c, x, [0, 1], normalization, flag, tolerance=tolerance)
	check(aten._fft_c2c, torch.complex(x, x.flip(0)), [1], normalization, flag, tolerance=tolerance)
	check(aten._fft_c2r, torch.fft.rfft2(x, norm="ortho"), [0, 1], normalization, length, tolerance=tolerance)


@given(seeds, st.sampled_from([15, 16]), st.integers(1, 6), st.integers(10, 15), flags, st.sampled_from([None, 50, 70]))
def test_istft(seed, n_fft, hop, width, normalized, length):
	settings = (n_fft, hop, width, torch.hamming_window(width))
	z = torch.stft(noise(seed, 2, 80), *settings, return_complex=True)
	options = {"normalized": normalized, "length": length}
	torch.testing.assert_close(spectral.istft(z, *settings, **options), torch.istft(z, *settings, **options))


@given(seeds, st.integers(1, 12))
def test_matrices_that_need_pivoting(seed, size):
	matrix = (noise(seed, 2, size, size) / size + 4 * torch.eye(size))[:, torch.randperm(size)]
	for name in ("linalg_inv", "linalg_det", "linalg_slogdet", "logdet"):
		check(getattr(aten, name), matrix)
	for operator in (aten.linalg_solve, aten.linalg_solve_ex):
		check(operator, matrix, torch.randn(2, 3, size), left=False)


@given(seeds, st.integers(1, 9), flags, flags, flags)
def test_triangular_matrices(seed, size, upper, left, unit):
	matrix = noise(seed, 2, size, size) / size + 4 * torch.eye(size)
	right = torch.randn(2, size, size)
	check(aten.linalg_solve_triangular, matrix, right, upper=upper, left=left, unitriangular=unit)
	check(aten.linalg_cholesky_ex, matrix @ matrix.mT, upper=upper)
	check(aten.linalg_cholesky_ex, matrix * torch.randn(size).sign(), upper=upper, part=slice(1, 2))
	check(aten.cholesky_solve, right, matrix, upper)
	check(aten.cholesky_inverse, matrix, upper)


@given(seeds, pairs(1, 7), st.integers(-8, 8), st.integers(0, 30))
def test_triangles_and_diagonals(seed, sizes, offset, count):
	assert torch.equal(triangles.triangle(True, *sizes, offset), torch.triu_indices(*sizes, offset))
	assert torch.equal(triangles.triangle(False, *sizes, offset), torch.tril_indices(*sizes, offset))
	x = noise(seed, sizes[0], 2, sizes[1])
	check(aten.nonzero_static, x.relu(), size=count, fill_value=offset)
	check(aten.diagonal_scatter, x, torch.randn_like(x.diagonal(offset, 2, 0)), offset, 2, 0)


@given(
	seeds, st.sampled_from(["sum", "mean", "max"]), flags, st.sampled_from([None, 2, -1]), st.sampled_from([None, 1.0])
)
def test_bags(seed, mode, with_last, padding, limit):
	weight = noise(seed, 5, 3)
	words = torch.randint(5, (12,))
	offsets = torch.tensor([0, *sorted(torch.randint(13, (4,)).tolist()), 12])
	options = {"mode": mode, "padding_idx": padding, "max_norm": limit, "include_last_offset": with_last}
	for bags, starts in ((words, offsets), (words.view(4, 3), None)):
		options["per_sample_weights"] = torch.randn(bags.shape) if mode == "sum" else None
		expected = F.embedding_bag(bags, weight.clone(), starts, **options)
		torch.testing.assert_close(embeddings.embedding_bag(bags, weight, starts, **options), expected)


@given(st.sampled_from(["hann", "hamming", "blackman"]), st.integers(1, 40), flags)
def test_windows(name, length, periodic):
	check(getattr(aten, f"{name}_window").periodic, length, periodic)
	check(aten.hamming_window.periodic_alpha_beta, length, periodic, 0.6, 0.3)


@given(seeds, pairs(3, 12), st.floats(0.4, 3), st.sampled_from(["bilinear", "bicubic"]))
def test_resizing_by_a_factor(seed, sizes, factor, mode):
	x = noise(seed, 1, 2, *sizes)
	expected = F.interpolate(x, scale_factor=factor, mode=mode)
	torch.testing.assert_close(resample.scaled(x, [factor] * 2, mode), expected, rtol=1e-4, atol=1e-4)
