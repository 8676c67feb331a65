"""Model patterns that people report as trouble on PyTorch -> ONNX -> TensorRT.

Every case_*() returns (model, args, other_args).
Axes whose sizes differ between args and other_args are the ones meant to be dynamic.
"""

import torch
import torch.nn.functional as F
import torchvision
from helpers import Net, Pair
from torch import nn


def noise(*shapes):
	return [(torch.randn(shape),) for shape in shapes]


def case_interpolate_computed_size():
	"""Resize to int(size * ratio), then back to the size of the skip connection."""

	def forward(m, x):
		h, w = x.shape[-2:]
		y = F.interpolate(x, size=(int(h * 0.6), int(w * 0.6)), mode="bilinear")
		return x + F.interpolate(m.conv(y), size=(h, w), mode="nearest")

	return Net(forward, conv=nn.Conv2d(3, 3, 3, padding=1)), *noise((2, 3, 20, 24), (2, 3, 31, 37))


def case_interpolate_fractional_scale():
	"""Fractional scale_factor on sizes where size * scale is not a whole number."""

	def forward(m, x):
		up = F.interpolate(x, scale_factor=1.5, mode="bicubic")
		down = F.interpolate(x, scale_factor=0.7, mode="bilinear", recompute_scale_factor=True)
		return up, down

	return Net(forward), *noise((2, 3, 12, 16), (2, 3, 17, 23))


def case_resize_antialias():
	"""torchvision's Resize (antialiased by default) inside the model, any input size."""
	model = Net(lambda m, x: m.conv(m.resize(x)), resize=torchvision.transforms.Resize((8, 8)), conv=nn.Conv2d(3, 4, 3))
	return model, (torch.rand(2, 3, 24, 30),), (torch.rand(2, 3, 37, 41),)


def case_float64_creep():
	"""float64 normalisation constants (as NumPy gives them) and a float64 position table."""

	def forward(m, x):
		pos = torch.arange(x.shape[1], dtype=torch.float64)[:, None]
		rate = torch.exp(-torch.arange(8, dtype=torch.float64) / 2)
		return m.fc(F.gelu(x - m.mean + torch.sin(pos * rate)).float())

	model = Net(forward, mean=nn.Buffer(torch.randn(8, dtype=torch.float64)), fc=nn.Linear(8, 4))
	return model, *noise((2, 5, 8), (3, 9, 8))


def case_pad_to_multiple():
	"""Ceiling division on sizes by negative floor division, reflect padding, crop back."""

	def forward(m, x):
		h, w = x.shape[-2:]
		ph = -(-h // 4) * 4 - h
		pw = -w % 4
		y = F.pixel_shuffle(m.down(F.pad(x, (0, pw, 0, ph), mode="reflect")), 4)
		return x + y[..., :h, :w]

	return Net(forward, down=nn.Conv2d(3, 48, 4, stride=4)), *noise((2, 3, 13, 18), (2, 3, 20, 27))


def case_adaptive_pool_nondividing():
	"""Pyramid pooling to 2, 3 and 6 bins from a fixed size that they do not divide."""
	model = Net(lambda m, x: torch.cat([F.adaptive_avg_pool2d(x, n).flatten(1) for n in (1, 2, 3, 6)], 1))
	return model, *noise((2, 4, 13, 17), (3, 4, 13, 17))


def case_adaptive_pool_dynamic():
	"""A VGG-like head: adaptive pooling to 3x3 with dynamic height and width."""
	net = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(36, 5))
	return net.eval(), *noise((2, 3, 12, 18), (2, 3, 17, 22))


def case_baked_batch_reshape():
	"""int(x.shape[0]) used in a reshape and as a divisor while the batch should be dynamic."""

	def forward(m, x):
		n = int(x.shape[0])
		y = m.conv(x).reshape(n, 4, -1).mean(-1)
		return y - y.sum(0) / n

	return Net(forward, conv=nn.Conv2d(3, 4, 1)), *noise((2, 3, 4, 4), (4, 3, 4, 4))


def case_batch_one_example():
	"""The example has batch 1 (the point of the case) and the batch should be dynamic."""

	def forward(m, x):
		t = m.patch(x).flatten(2).transpose(1, 2)
		t = torch.cat([m.cls.expand(x.shape[0], -1, -1), t], 1)
		return m.attn(t, t, t, need_weights=False)[0][:, 0]

	model = Net(
		forward,
		patch=nn.Conv2d(3, 8, 4, stride=4),
		cls=nn.Parameter(torch.randn(1, 1, 8)),
		attn=nn.MultiheadAttention(8, 2, batch_first=True),
	)
	return model, *noise((1, 3, 8, 8), (3, 3, 8, 8))


def case_boolean_mask_select():
	"""Keep the rows whose score passes a threshold, and report their positions with nonzero."""

	def forward(m, x):
		keep = x[:, 0] > 0
		return m.fc(x[keep]), keep.nonzero()[:, 0]

	return Net(forward, fc=nn.Linear(6, 4)), *noise((20, 6), (33, 6))


def case_inplace_slice_assignment():
	"""Keypoint decoding by in-place updates of strided slices."""

	def forward(m, x, origin):
		y = x.tanh()
		y[..., 0::2] += origin[..., :1]
		y[..., 1::2] *= origin[..., 1:]
		y[:, 0] = 0
		return y

	return Pair(forward), (torch.randn(2, 5, 8), torch.randn(2, 5, 2)), (torch.randn(3, 9, 8), torch.randn(3, 9, 2))


def case_topk_large_k():
	"""Pre-NMS selection of the 5000 best scores, above TensorRT's limit of 3840."""
	model = Net(lambda m, scores: scores.topk(5000, dim=1))
	return model, (torch.randperm(12000).reshape(2, 6000) / 12000,), (torch.randperm(18000).reshape(3, 6000) / 18000,)


def case_unique_voxels():
	"""Voxel ids made compact with unique, returning the inverse and the counts."""

	def forward(m, points):
		cell = (points * 4).long()
		ids, inverse, counts = torch.unique(cell[:, 0] * 4 + cell[:, 1], return_inverse=True, return_counts=True)
		return ids, points / counts[inverse, None]

	return Net(forward), (torch.rand(20, 2),), (torch.rand(35, 2),)


def case_index_add_messages():
	"""Graph message passing with index_add: duplicate targets, more edges than nodes."""
	model = Pair(lambda m, x, edges: torch.zeros_like(x).index_add(0, edges[1], m.fc(x)[edges[0]]), fc=nn.Linear(4, 4))
	return model, (torch.randn(6, 4), torch.randint(6, (2, 15))), (torch.randn(9, 4), torch.randint(9, (2, 28)))


def case_scatter_reduce_mean():
	"""Average points per cell with scatter_reduce(mean)."""

	def forward(m, x, cell):
		return x.new_zeros(6, 4).scatter_reduce(0, cell[:, None].expand_as(x), x, "mean", include_self=False)

	return Pair(forward), (torch.randn(14, 4), torch.randint(6, (14,))), (torch.randn(25, 4), torch.randint(6, (25,)))


def case_nms():
	"""torchvision nms on a dynamic number of boxes, returning the survivors."""

	def forward(m, raw, scores):
		boxes = torch.cat([raw[:, :2] * 10, raw[:, :2] * 10 + 8 + raw[:, 2:] * 4], 1)
		keep = torchvision.ops.nms(boxes, scores, 0.4)
		return boxes[keep], scores[keep]

	return Pair(forward), (torch.rand(20, 4), torch.rand(20)), (torch.rand(35, 4), torch.rand(35))


def case_roi_align():
	"""roi_align with adaptive sampling over a dynamic number of regions."""

	def rois(n):
		corner = torch.rand(n, 2) * 10
		return torch.cat([torch.randint(2, (n, 1)).float(), corner, corner + 3 + torch.rand(n, 2) * 10], 1)

	model = Pair(lambda m, feat, rois: torchvision.ops.roi_align(feat, rois, 3, spatial_scale=0.5, aligned=True))
	return model, (torch.randn(2, 4, 12, 12), rois(3)), (torch.randn(2, 4, 12, 12), rois(7))


def case_deform_conv():
	"""Modulated deformable convolution with predicted offsets and mask."""

	def forward(m, x):
		p = m.predict(x)
		return m.deform(x, p[:, :18], p[:, 18:].sigmoid())

	model = Net(
		forward, predict=nn.Conv2d(4, 27, 3, padding=1), deform=torchvision.ops.DeformConv2d(4, 6, 3, padding=1)
	)
	return model, *noise((2, 4, 8, 10), (3, 4, 11, 13))


def case_grid_sample_5d():
	"""Volumetric warping with a 5-D grid_sample."""
	model = Pair(lambda m, volume, grid: F.grid_sample(volume, grid, align_corners=False))
	args = (torch.randn(2, 2, 4, 5, 6), torch.rand(2, 3, 4, 5, 3) * 2.2 - 1.1)
	return model, args, (torch.randn(3, 2, 4, 5, 6), torch.rand(3, 3, 4, 5, 3) * 2.2 - 1.1)


def case_unfold_fold():
	"""Overlapping patches cut with F.unfold, mixed, and summed back with F.fold."""

	def forward(m, x):
		patches = m.mix(F.unfold(x, 3, padding=1, stride=2))
		return F.fold(patches, x.shape[-2:], 3, padding=1, stride=2)

	return Net(forward, mix=nn.Conv1d(18, 18, 1)), *noise((2, 2, 8, 10), (3, 2, 12, 14))


def case_pixel_shuffle_norms():
	"""pixel_unshuffle, GroupNorm with one group, InstanceNorm and pixel_shuffle, dynamic sizes."""
	net = nn.Sequential(
		nn.PixelUnshuffle(2),
		nn.Conv2d(12, 8, 1),
		nn.GroupNorm(1, 8),
		nn.SiLU(),
		nn.Conv2d(8, 12, 1),
		nn.InstanceNorm2d(12, affine=True),
		nn.PixelShuffle(2),
	)
	for norm in (net[2], net[5]):
		nn.init.normal_(norm.weight, 1, 0.3)
		nn.init.normal_(norm.bias, 0, 0.3)
	return net.eval(), *noise((2, 3, 8, 12), (3, 3, 14, 16))


def case_lstm_gru_dynamic_length():
	"""A bidirectional LSTM feeding a GRU and a linear layer, dynamic batch and length."""

	def forward(m, x):
		y, last = m.gru(m.lstm(x)[0])
		return m.fc(y), last

	model = Net(
		forward,
		lstm=nn.LSTM(4, 6, batch_first=True, bidirectional=True),
		gru=nn.GRU(12, 5, batch_first=True),
		fc=nn.Linear(5, 3),
	)
	return model, *noise((2, 7, 4), (3, 11, 4))


def case_packed_lstm():
	"""An LSTM over a packed batch with the lengths given as a tensor."""

	def forward(m, x, lengths):
		packed = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
		return nn.utils.rnn.pad_packed_sequence(m.lstm(packed)[0], batch_first=True)[0]

	model = Pair(forward, lstm=nn.LSTM(4, 6, batch_first=True, bidirectional=True))
	return model, (torch.randn(2, 7, 4), torch.tensor([5, 7])), (torch.randn(3, 11, 4), torch.tensor([11, 3, 8]))


def case_attention_masks():
	"""MultiheadAttention with a causal mask and a key padding mask, dynamic batch and length."""

	def forward(m, x, padding):
		n = x.shape[1]
		causal = torch.ones(n, n, dtype=torch.bool, device=x.device).triu(1)
		return m.attn(x, x, x, key_padding_mask=padding, attn_mask=causal)

	model = Pair(forward, attn=nn.MultiheadAttention(8, 2, batch_first=True))
	args = (torch.randn(2, 6, 8), torch.arange(6) >= torch.tensor([[6], [4]]))
	return model, args, (torch.randn(3, 9, 8), torch.arange(9) >= torch.tensor([[5], [9], [7]]))


def case_transformer_encoder_padding():
	"""nn.TransformerEncoder with a padding mask; under no_grad its fast path zeroes the padded rows."""

	def forward(m, ids):
		return m.encoder(m.embed(ids), src_key_padding_mask=ids == 0)

	model = Net(
		forward,
		embed=nn.Embedding(20, 8),
		encoder=nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1),
	)
	args = (torch.randint(1, 20, (2, 6)) * (torch.arange(6) < torch.tensor([[6], [4]])),)
	return model, args, (torch.randint(1, 20, (3, 9)) * (torch.arange(9) < torch.tensor([[5], [9], [7]])),)


def case_complex_rotary():
	"""Rotary position embedding through a complex64 buffer and view_as_complex."""

	def forward(m, x):
		z = torch.view_as_complex(m.fc(x).unflatten(-1, (4, 2)))
		return torch.view_as_real(z * m.turn[: x.shape[1]]).flatten(2)

	angle = torch.outer(torch.arange(32.0), 100.0 ** (-torch.arange(4.0) / 4))
	model = Net(forward, turn=nn.Buffer(torch.polar(torch.ones_like(angle), angle)), fc=nn.Linear(8, 8))
	return model, *noise((2, 6, 8), (3, 11, 8))


def case_fft_filter():
	"""A learned global filter: rfft2, complex multiplication, irfft2."""

	def forward(m, x):
		z = torch.fft.rfft2(x, norm="ortho") * torch.view_as_complex(m.gain)
		return torch.fft.irfft2(z, s=(8, 12), norm="ortho")

	model = Net(forward, gain=nn.Parameter(torch.randn(3, 8, 7, 2)))
	return model, *noise((2, 3, 8, 12), (3, 3, 8, 12))


def case_stft_spectrogram():
	"""Audio front end: centred stft with a Hann window and log power, dynamic length."""

	def forward(m, wave):
		z = torch.stft(wave, 32, hop_length=8, window=m.window, return_complex=True)
		return torch.log1p(z.abs() ** 2)

	return Net(forward, window=nn.Buffer(torch.hann_window(32))), *noise((2, 128), (3, 203))


def case_repeat_interleave_durations():
	"""Text-to-speech length regulator: each token is repeated by its own duration."""

	def forward(m, tokens, durations):
		return tokens.repeat_interleave(durations, dim=0).repeat_interleave(2, dim=1)

	args = (torch.randn(5, 3), torch.tensor([2, 1, 3, 1, 2]))
	return Pair(forward), args, (torch.randn(7, 3), torch.tensor([1, 4, 0, 2, 2, 1, 3]))


def case_cumprod_rendering():
	"""Volume rendering weights from cumprod, and their cumsum."""

	def forward(m, density):
		alpha = density.sigmoid()
		through = torch.cumprod(F.pad(1 - alpha[:, :-1], (1, 0), value=1.0), 1)
		return (alpha * through).cumsum(1)

	return Net(forward), *noise((4, 8), (6, 13))


def case_bucketize_searchsorted():
	"""Embed a pitch value by bucketize, and invert a per-row distribution by searchsorted."""

	def forward(m, x, u):
		return m.embed(torch.bucketize(x, m.edges)), torch.searchsorted(x.softmax(1).cumsum(1), u)

	model = Pair(forward, edges=nn.Buffer(torch.linspace(-1, 1, 7)), embed=nn.Embedding(8, 3))
	return model, (torch.randn(2, 6), torch.rand(2, 4)), (torch.randn(3, 6), torch.rand(3, 4))


def case_atan2_on_axes():
	"""Gradient direction by atan2; only the second input has points exactly on the axes."""
	axes = torch.tensor([[0.0, 0.0], [-1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, -1.0]])
	model = Net(lambda m, v: torch.atan2(v[:, 1], v[:, 0]))
	return model, (torch.randn(6, 2),), (torch.cat([torch.randn(4, 2), axes]),)


def case_matrix_inverse():
	"""Back-project points with the inverse of a 3x3 camera matrix that is an input."""
	model = Pair(lambda m, camera, points: torch.linalg.inv(camera) @ points)
	args = (torch.eye(3) * 3 + torch.rand(2, 3, 3), torch.randn(2, 3, 5))
	return model, args, (torch.eye(3) * 3 + torch.rand(4, 3, 3), torch.randn(4, 3, 5))


def case_cdist_nearest():
	"""Distances to a memory bank with cdist, and the three nearest entries."""
	model = Net(lambda m, x: torch.cdist(x, m.bank).topk(3, largest=False), bank=nn.Buffer(torch.randn(12, 4)))
	return model, *noise((6, 4), (40, 4))


def case_data_dependent_if():
	"""Divide by 255 only if the values look like bytes; the two inputs take different branches."""

	def forward(m, x):
		if x.max() > 1:
			x = x / 255
		return m.conv(x)

	return Net(forward, conv=nn.Conv2d(3, 4, 3)), (torch.rand(2, 3, 6, 6),), (torch.rand(2, 3, 6, 6) * 255,)


def case_value_check_only():
	"""A check on values that only raises; valid inputs always take the same branch."""

	def forward(m, x):
		if not torch.isfinite(x).all():
			raise ValueError("the input must be finite")
		return m.fc(x)

	return Net(forward, fc=nn.Linear(4, 3)), *noise((2, 4), (5, 4))


def case_item_as_size():
	"""The longest length is read with .item() and used to cut the batch and build its mask."""

	def forward(m, x, lengths):
		n = int(lengths.max().item())
		mask = torch.arange(n, device=x.device) < lengths[:, None]
		return x[:, :n] * mask[..., None]

	args = (torch.randn(2, 10, 3), torch.tensor([4, 6]))
	return Pair(forward), args, (torch.randn(3, 10, 3), torch.tensor([9, 2, 5]))


def case_uint8_image():
	"""A uint8 NHWC BGR frame is flipped and transposed before the cast; the mask leaves as uint8."""

	def forward(m, frame):
		logits = m.conv(frame.flip(-1).permute(0, 3, 1, 2).float() / 255 - 0.5)
		return logits, logits.argmax(1).to(torch.uint8)

	model = Net(forward, conv=nn.Conv2d(3, 4, 3, padding=1, bias=False))
	args = (torch.randint(256, (2, 6, 8, 3), dtype=torch.uint8),)
	return model, args, (torch.randint(256, (3, 9, 11, 3), dtype=torch.uint8),)


def case_dict_none_io():
	"""A dict of tensors, a None and a Python float go in; a nested dict holding a None comes out."""

	class Head(nn.Module):
		def __init__(self):
			super().__init__()
			self.fc = nn.Linear(4, 3)

		def forward(self, batch, mask=None, temperature=1.0):
			y = self.fc(batch["features"]) + batch["prior"]
			if mask is not None:
				y = y * mask
			return {"logits": y, "loss": None, "extra": {"probs": (y / temperature).softmax(-1)}}

	args = ({"features": torch.randn(2, 4), "prior": torch.randn(2, 3)}, None, 0.5)
	return Head().eval(), args, ({"features": torch.randn(5, 4), "prior": torch.randn(5, 3)}, None, 0.5)


def case_custom_object_output():
	"""The result is an instance of a plain Python class that holds the tensors."""

	class Result:
		def __init__(self, boxes, scores):
			self.boxes = boxes
			self.scores = scores

	def forward(m, x):
		y = m.fc(x)
		return Result(y[:, :4], y[:, 4].sigmoid())

	return Net(forward, fc=nn.Linear(6, 5)), *noise((2, 6), (5, 6))


def case_cached_grid():
	"""YOLO-like head that rebuilds its cached grid when the size changes; the cache is already warm."""

	def forward(m, x):
		y = m.conv(x).permute(0, 2, 3, 1).sigmoid()
		h, w = y.shape[1:3]
		if m.cells.shape[:2] != (h, w):
			axes = torch.arange(w, device=x.device), torch.arange(h, device=x.device)
			m.cells = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1).float()
		y[..., :2] = (y[..., :2] + m.cells) * 2
		return y.flatten(1, 2)

	net = Net(forward, conv=nn.Conv2d(3, 5, 2, stride=2), cells=torch.zeros(0, 0, 2))
	x = torch.randn(2, 3, 8, 12)
	with torch.no_grad():
		net(x)
	return net, (x,), (torch.randn(2, 3, 14, 16),)


def case_data_parallel():
	"""A model that is still wrapped in nn.DataParallel."""
	net = nn.DataParallel(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()))
	return net.eval(), *noise((2, 3, 6, 6), (5, 3, 6, 6))


def case_per_sample_conv():
	"""Tracker-style correlation: the kernel is an input and groups is batch * channels."""

	def forward(m, search, template):
		b, c, h, w = search.shape
		y = F.conv2d(search.reshape(1, b * c, h, w), template.reshape(b * c, 1, 3, 3), groups=b * c)
		return y.reshape(b, c, h - 2, w - 2)

	args = (torch.randn(2, 4, 8, 8), torch.randn(2, 4, 3, 3))
	return Pair(forward), args, (torch.randn(3, 4, 8, 8), torch.randn(3, 4, 3, 3))


def case_fp16_overflow_norm():
	"""Hand-written RMS norm whose squares pass 65504, and a -1e9 mask: right in fp32, not in naive fp16."""

	def forward(m, x, keep):
		y = m.inner(x) * 1000
		y = m.outer(y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-12))
		return (y + (1 - keep) * -1e9).softmax(-1)

	model = Pair(forward, inner=nn.Linear(8, 8), outer=nn.Linear(8, 4))
	return model, (torch.randn(2, 8), 1 - torch.eye(2, 4)), (torch.randn(3, 8), 1 - torch.eye(3, 4).flip(1))
