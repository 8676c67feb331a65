"""Pooling, patches, regions and resampling."""

import torch
import torch.nn.functional as F
from torchvision import ops

from .family import Family, images


def adaptive_pools():
	return Family(
		images,
		more_bins_than_pixels=lambda x: F.adaptive_avg_pool2d(x, (20, None)),
		line=lambda x: F.adaptive_avg_pool1d(x[:, 0], 4),
		volume=lambda x: F.adaptive_avg_pool3d(x[:, None], (1, 2, 3)),
		area=lambda x: F.interpolate(x, size=(4, 5), mode="area"),
		maximum=lambda x: F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
		volume_maximum=lambda x: F.adaptive_max_pool3d(x[:, None], (1, None, 3)),
		to_a_dynamic_size=lambda x: (
			F.adaptive_max_pool2d(x, (x.shape[2] // 2, 3)),
			F.interpolate(x[:, 0], scale_factor=0.6, mode="area"),
		),
		line_maximum=lambda x: F.adaptive_max_pool1d(x[:, 0], 3),
	)


def pooling_indices():
	def unpooled(x):
		y, indices = F.max_pool2d(x, 2, return_indices=True)
		return F.max_unpool2d(y * 2, indices, 2, output_size=x.shape[2:])

	return Family(
		images,
		ties=lambda x: F.max_pool2d(x.relu(), 3, 2, 1, return_indices=True),
		dilated=lambda x: F.max_pool2d(x, 2, 1, dilation=2),
		line=lambda x: F.max_pool1d(x[:, 0], 3, 2, return_indices=True),
		line_without_indices=lambda x: F.max_pool1d(x[:, 0], 3, 2, 1, ceil_mode=True),
		unpooled=unpooled,
	)


def patches():
	def folded(x, *settings):
		return F.fold(F.unfold(x, *settings).sin(), x.shape[2:], *settings)

	return Family(
		images,
		dilated=lambda x: folded(x, (2, 3), (2, 1), (1, 0), (1, 2)),
		with_gaps=lambda x: folded(x, 2, 1, 0, 3),
		windows=lambda x: x.unfold(3, 4, 3).sum(3),
	)


def boxes(n, extent):
	corner = torch.rand(n, 2) * extent - 2
	return torch.cat([corner, corner + 1 + torch.rand(n, 2) * extent], 1)


def suppression():
	return Family(
		lambda n: (boxes(n * 3, 20), torch.rand(n * 3), torch.randint(3, (n * 3,))),
		batched=lambda b, s, c: ops.batched_nms(b, s, c, 0.3),
		after_a_threshold=lambda b, s, c: ops.nms(b[s > 0.3], s[s > 0.3], 0.5)[:5],
		small=lambda b, s, c: ops.remove_small_boxes(ops.clip_boxes_to_image(b, (30, 30)), 4),
	)


def regions():
	return Family(
		lambda n: (torch.randn(2, 8, n, n + 3), torch.cat([torch.randint(2, (n // 2, 1)), boxes(n // 2, n * 2)], 1)),
		align=lambda x, r: ops.roi_align(x, r, (2, 3), 0.5, sampling_ratio=2),
		pool=lambda x, r: ops.roi_pool(x, r, (3, 2), 0.5),
		position_sensitive_align=lambda x, r: ops.ps_roi_align(x, r, 2, 0.5, sampling_ratio=2),
		position_sensitive_pool=lambda x, r: ops.ps_roi_pool(x, r, 2, 0.5),
	)


def resampling():
	def warped(x, theta, corners):
		return F.grid_sample(x, F.affine_grid(theta, x.shape, corners), align_corners=corners)

	return Family(
		lambda n: (torch.randn(n // 4, 2, n, n + 5), torch.eye(2, 3) + torch.randn(n // 4, 2, 3) / 4),
		bicubic=lambda x, t: F.interpolate(x, size=(5, 21), mode="bicubic", antialias=True),
		by_a_factor=lambda x, t: F.interpolate(x, scale_factor=0.4, mode="bilinear", antialias=True),
		corners=lambda x, t: F.interpolate(x, size=4, mode="bilinear", antialias=True, align_corners=True),
		centres=lambda x, t: [F.interpolate(x, None, factor, "nearest-exact") for factor in (0.5, 0.6, 3)],
		warp=lambda x, t: (warped(x, t, False), warped(x, t, True)),
	)


def grid_samples(modes=4):
	def sampled(mode, padding, corners):
		return lambda x, grid: F.grid_sample(x, grid, mode, padding, corners)

	settings = [
		("bilinear", "zeros", False),
		("bilinear", "reflection", True),
		("nearest", "border", False),
		("bicubic", "reflection", False),
	]
	return Family(
		lambda n: (torch.randn(n // 4, 2, n, 7), torch.rand(n // 4, 3, n, 2) * 3 - 1.5),
		**{f"{mode} {padding}": sampled(mode, padding, corners) for mode, padding, corners in settings[:modes]},
	)


def convolutions():
	weight = torch.randn(6, 2, 3, 2)
	bias = torch.randn(6)

	def deformed(x, k):
		offsets = F.avg_pool2d(x, (3, 2), 2).repeat(1, 6, 1, 1) * 2
		return ops.deform_conv2d(x, offsets, weight, bias, stride=2)

	def modulated(convolve, x, kernels, **options):
		y = convolve(x.reshape(1, -1, *x.shape[2:]), kernels.flatten(0, 1), groups=x.shape[0], **options)
		return y.reshape(x.shape[0], -1, *y.shape[2:])

	return Family(
		lambda n: (torch.randn(n // 4, 4, n, 9), torch.randn(n // 4, 4, 4, 3, 3)),
		deformable_in_groups=deformed,
		for_each_sample=lambda x, k: modulated(F.conv2d, x, k, padding=1, stride=2),
		transposed=lambda x, k: modulated(F.conv_transpose2d, x, k, stride=2),
		line=lambda x, k: modulated(F.conv1d, x[..., 0], k[..., 0], padding="same", dilation=2),
	)
