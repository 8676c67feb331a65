"""Pooling, resampling, convolutions and regions."""

import torch
import torch.nn.functional as F
from torchvision import ops

from torch2trtkit.modules import NMS

from ..selection import put
from .edge import Edge, whole


def image(draw, n):
	return (draw(n, 5),)


def of_image(**members):
	"""The dynamic length becomes the height of one image."""
	return {name: lambda x, member=member: member(x[None, None]) for name, member in members.items()}


def pools():
	def unpooled(x):
		y, indices = F.max_pool2d(x, (1, 2), return_indices=True)
		return F.max_unpool2d(y, indices, (1, 2), output_size=x.shape[2:])

	members = of_image(
		maxima=lambda x: (F.max_pool1d(x[0].mT, 3, 2, 1).nan_to_num(0, 8, -8), F.max_pool2d(x, (1, 2), dilation=2)),
		of_a_volume=lambda x: F.max_pool3d(x[None], (1, 1, 2), dilation=2),
		places=lambda x: (F.max_pool1d(x[0], 3, 2, 1, return_indices=True), F.max_pool1d(x[0], 2, dilation=2)),
		places_in_a_volume=lambda x: F.max_pool3d(x[None], (1, 1, 2), return_indices=True),
		unpooled=unpooled,
		masked=lambda x: torch.max_pool1d(x[0].masked_fill(x[0] < 0, -torch.inf), 2),
		whole=lambda x: (F.max_pool2d(x, x.shape[2:]), F.avg_pool2d(x, x.shape[2:])),
		averages=lambda x: (F.avg_pool1d(x[0].mT, x.shape[2]), F.avg_pool3d(x[None], (1, 1, 2), divisor_override=3)),
		adaptive=lambda x: (F.adaptive_avg_pool2d(x, 3), F.adaptive_avg_pool1d(x[0], x.shape[2])),
		adaptive_maxima=lambda x: (F.adaptive_max_pool2d(x, 3, True), F.adaptive_max_pool1d(x[0], x.shape[2])),
		adaptive_in_a_volume=lambda x: F.adaptive_max_pool3d(x[None], (1, 2, 2)),
	)
	return Edge(image, **members)


def resampling():
	theta = torch.tensor([[[0.9, 0.3, 0.1], [-0.2, 1.1, 0.05]]])

	def warped(x, *settings):
		return F.grid_sample(x, F.affine_grid(theta, x.shape, False), *settings, align_corners=False)

	members = of_image(
		nearest=lambda x: (F.interpolate(whole(x).byte(), (3, 4)).int(), F.interpolate(x[0], 3, mode="nearest-exact")),
		centres=lambda x: [F.interpolate(y, 3, mode="nearest-exact") for y in (x, x[None])],
		antialiased=lambda x: [F.interpolate(x, 2, mode=mode, antialias=True) for mode in ("bilinear", "bicubic")],
		by_a_size=lambda x: F.interpolate(x[0], scale_factor=(x.shape[2] + 0.1) / 5, mode="linear"),
		warped=lambda x: (warped(x, "bilinear", "zeros"), warped(x, "nearest", "border")),
		volume=lambda x: F.grid_sample(x[None], x[None, :, :, :1, :3].tanh(), align_corners=False),
		grid=lambda x: torch.affine_grid_generator(x[0, :, :1, :3].expand(1, 2, 3), [1, 1, 2, 3], False),
		assigned=lambda x: put(put(x[0, 0, :, :1].expand(-1, x.shape[2]), -1, 2), slice(-2, None), 3),
	)
	return Edge(image, blends=True, **members)


def convolutions():
	weight = torch.randn(2, 1, 1, 2)
	offsets = torch.randn(1, 4, 1, 4)

	def for_each_row(convolve, rank):
		def member(x):
			ones = [1] * (rank - 1)
			return convolve(x.view(1, -1, *ones, 5), x[:, :2].reshape(-1, 1, *ones, 2).tanh(), groups=x.shape[0])

		return member

	return Edge(
		image,
		blends=True,
		folded=lambda x: F.fold(x.T[None, :4], (2, x.shape[0] + 1), 2),
		deformed=lambda x: ops.deform_conv2d(x[None, None], offsets.expand(1, 4, x.shape[0], 4), weight),
		for_each_row=for_each_row(F.conv2d, 2),
		transposed=for_each_row(F.conv_transpose1d, 1),
	)


def scored_boxes(draw, n):
	corners = draw(n, 2).clamp(-3, 3) * 1.93
	return torch.cat([corners, corners + 1 + draw(n, 2).clamp(-3, 3).abs() * 1.71], 1), draw(n)


def suppression():
	return Edge(scored_boxes, selects=True, kept=lambda boxes, scores: scores[ops.nms(boxes, scores, 0.3)])


def regions():
	def inputs(draw, n):
		return scored_boxes(draw, n)[0], draw(n, 4, 5, 6)

	def of(operator, **options):
		def member(boxes, features):
			first = F.pad(features, (0, 0, 0, 0, 0, 0, 0, 1)).index_select(0, torch.tensor([0]))
			return operator(first, F.pad(boxes, (1, 0)), 2, **options)

		return member

	return Edge(
		inputs,
		selects=True,
		blends=True,
		align=of(ops.roi_align, aligned=True),
		pool=of(ops.roi_pool),
		position_sensitive_align=of(ops.ps_roi_align),
		position_sensitive_pool=of(ops.ps_roi_pool),
	)


def detections():
	nms = NMS(max_detections=4)
	own = torch.ops.torch2trtkit

	def boxes(x):
		corners = x[None, :, :2].clamp(-3, 3)
		return torch.cat([corners, corners + 2], 2)

	return Edge(
		image,
		parts=[nms],
		best=lambda x: tuple(nms(boxes(x), x[None, :, 2:4].sigmoid())),
		flags=lambda x: own.suppress(boxes(x[:1].expand(3, 5)), x.new_zeros(1, 3), x[:1, 2:] > 0, 0.5, 0, 4)[0],
		joined=lambda x: own.joined([x[None], -x[None]], 15),
	)
