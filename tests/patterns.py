"""Model patterns that people report as trouble on PyTorch -> ONNX -> TensorRT.

Every case_*() returns (model, args, other_args) and needs only the imports below.
Axes whose sizes differ between args and other_args are the ones meant to be dynamic.
"""

import torch
import torch.nn.functional as F
import torchvision
from torch import nn


def case_interpolate_computed_size():
    """Resize to int(size * ratio), then back to the size of the skip connection."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 3, 3, padding=1)

        def forward(self, x):
            h, w = x.shape[-2:]
            y = F.interpolate(x, size=(int(h * 0.6), int(w * 0.6)), mode="bilinear")
            return x + F.interpolate(self.conv(y), size=(h, w), mode="nearest")

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 3, 20, 24),), (torch.randn(2, 3, 31, 37),)


def case_interpolate_fractional_scale():
    """Fractional scale_factor on sizes where size * scale is not a whole number."""

    class Net(nn.Module):
        def forward(self, x):
            up = F.interpolate(x, scale_factor=1.5, mode="bicubic")
            down = F.interpolate(x, scale_factor=0.7, mode="bilinear", recompute_scale_factor=True)
            return up, down

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 3, 12, 16),), (torch.randn(2, 3, 17, 23),)


def case_resize_antialias():
    """torchvision's Resize (antialiased by default) inside the model, any input size."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.resize = torchvision.transforms.Resize((8, 8))
            self.conv = nn.Conv2d(3, 4, 3)

        def forward(self, x):
            return self.conv(self.resize(x))

    torch.manual_seed(0)
    return Net().eval(), (torch.rand(2, 3, 24, 30),), (torch.rand(2, 3, 37, 41),)


def case_float64_creep():
    """float64 normalisation constants (as NumPy gives them) and a float64 position table."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.randn(8, dtype=torch.float64))
            self.fc = nn.Linear(8, 4)

        def forward(self, x):
            pos = torch.arange(x.shape[1], dtype=torch.float64)[:, None]
            rate = torch.exp(-torch.arange(8, dtype=torch.float64) / 2)
            return self.fc(F.gelu(x - self.mean + torch.sin(pos * rate)).float())

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),)


def case_pad_to_multiple():
    """Ceiling division on sizes by negative floor division, reflect padding, crop back."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Conv2d(3, 48, 4, stride=4)

        def forward(self, x):
            h, w = x.shape[-2:]
            ph = -(-h // 4) * 4 - h
            pw = -w % 4
            y = F.pixel_shuffle(self.down(F.pad(x, (0, pw, 0, ph), mode="reflect")), 4)
            return x + y[..., :h, :w]

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 3, 13, 18),), (torch.randn(2, 3, 20, 27),)


def case_adaptive_pool_nondividing():
    """Pyramid pooling to 2, 3 and 6 bins from a fixed size that they do not divide."""

    class Net(nn.Module):
        def forward(self, x):
            return torch.cat([F.adaptive_avg_pool2d(x, n).flatten(1) for n in (1, 2, 3, 6)], 1)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 4, 13, 17),), (torch.randn(3, 4, 13, 17),)


def case_adaptive_pool_dynamic():
    """A VGG-like head: adaptive pooling to 3x3 with dynamic height and width."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(36, 5))
    return net.eval(), (torch.randn(2, 3, 12, 18),), (torch.randn(2, 3, 17, 22),)


def case_baked_batch_reshape():
    """int(x.shape[0]) used in a reshape and as a divisor while the batch should be dynamic."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 1)

        def forward(self, x):
            n = int(x.shape[0])
            y = self.conv(x).reshape(n, 4, -1).mean(-1)
            return y - y.sum(0) / n

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 3, 4, 4),), (torch.randn(4, 3, 4, 4),)


def case_batch_one_example():
    """The example has batch 1 (the point of the case) and the batch should be dynamic."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.patch = nn.Conv2d(3, 8, 4, stride=4)
            self.cls = nn.Parameter(torch.randn(1, 1, 8))
            self.attn = nn.MultiheadAttention(8, 2, batch_first=True)

        def forward(self, x):
            t = self.patch(x).flatten(2).transpose(1, 2)
            t = torch.cat([self.cls.expand(x.shape[0], -1, -1), t], 1)
            return self.attn(t, t, t, need_weights=False)[0][:, 0]

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(1, 3, 8, 8),), (torch.randn(3, 3, 8, 8),)


def case_boolean_mask_select():
    """Keep the rows whose score passes a threshold, and report their positions with nonzero."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(6, 4)

        def forward(self, x):
            keep = x[:, 0] > 0
            return self.fc(x[keep]), keep.nonzero()[:, 0]

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(20, 6),), (torch.randn(33, 6),)


def case_inplace_slice_assignment():
    """Keypoint decoding by in-place updates of strided slices."""

    class Net(nn.Module):
        def forward(self, x, origin):
            y = x.tanh()
            y[..., 0::2] += origin[..., :1]
            y[..., 1::2] *= origin[..., 1:]
            y[:, 0] = 0
            return y

    torch.manual_seed(0)
    return (Net().eval(), (torch.randn(2, 5, 8), torch.randn(2, 5, 2)), (torch.randn(3, 9, 8), torch.randn(3, 9, 2)))


def case_topk_large_k():
    """Pre-NMS selection of the 5000 best scores, above TensorRT's limit of 3840."""

    class Net(nn.Module):
        def forward(self, scores):
            return scores.topk(5000, dim=1)

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randperm(12000).reshape(2, 6000) / 12000,),
        (torch.randperm(18000).reshape(3, 6000) / 18000,),
    )


def case_unique_voxels():
    """Voxel ids made compact with unique, returning the inverse and the counts."""

    class Net(nn.Module):
        def forward(self, points):
            cell = (points * 4).long()
            ids, inverse, counts = torch.unique(cell[:, 0] * 4 + cell[:, 1], return_inverse=True, return_counts=True)
            return ids, points / counts[inverse, None]

    torch.manual_seed(0)
    return Net().eval(), (torch.rand(20, 2),), (torch.rand(35, 2),)


def case_index_add_messages():
    """Graph message passing with index_add: duplicate targets, more edges than nodes."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4)

        def forward(self, x, edges):
            return torch.zeros_like(x).index_add(0, edges[1], self.fc(x)[edges[0]])

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randn(6, 4), torch.randint(6, (2, 15))),
        (torch.randn(9, 4), torch.randint(9, (2, 28))),
    )


def case_scatter_reduce_mean():
    """Average points per cell with scatter_reduce(mean)."""

    class Net(nn.Module):
        def forward(self, x, cell):
            return x.new_zeros(6, 4).scatter_reduce(0, cell[:, None].expand_as(x), x, "mean", include_self=False)

    torch.manual_seed(0)
    return (Net().eval(), (torch.randn(14, 4), torch.randint(6, (14,))), (torch.randn(25, 4), torch.randint(6, (25,))))


def case_nms():
    """torchvision nms on a dynamic number of boxes, returning the survivors."""

    class Net(nn.Module):
        def forward(self, raw, scores):
            boxes = torch.cat([raw[:, :2] * 10, raw[:, :2] * 10 + 8 + raw[:, 2:] * 4], 1)
            keep = torchvision.ops.nms(boxes, scores, 0.4)
            return boxes[keep], scores[keep]

    torch.manual_seed(0)
    return Net().eval(), (torch.rand(20, 4), torch.rand(20)), (torch.rand(35, 4), torch.rand(35))


def case_roi_align():
    """roi_align with adaptive sampling over a dynamic number of regions."""

    class Net(nn.Module):
        def forward(self, feat, rois):
            return torchvision.ops.roi_align(feat, rois, 3, spatial_scale=0.5, aligned=True)

    def rois(n):
        corner = torch.rand(n, 2) * 10
        return torch.cat([torch.randint(2, (n, 1)).float(), corner, corner + 3 + torch.rand(n, 2) * 10], 1)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 4, 12, 12), rois(3)), (torch.randn(2, 4, 12, 12), rois(7))


def case_deform_conv():
    """Modulated deformable convolution with predicted offsets and mask."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.predict = nn.Conv2d(4, 27, 3, padding=1)
            self.deform = torchvision.ops.DeformConv2d(4, 6, 3, padding=1)

        def forward(self, x):
            p = self.predict(x)
            return self.deform(x, p[:, :18], p[:, 18:].sigmoid())

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 4, 8, 10),), (torch.randn(3, 4, 11, 13),)


def case_grid_sample_5d():
    """Volumetric warping with a 5-D grid_sample."""

    class Net(nn.Module):
        def forward(self, volume, grid):
            return F.grid_sample(volume, grid, align_corners=False)

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randn(2, 2, 4, 5, 6), torch.rand(2, 3, 4, 5, 3) * 2.2 - 1.1),
        (torch.randn(3, 2, 4, 5, 6), torch.rand(3, 3, 4, 5, 3) * 2.2 - 1.1),
    )


def case_unfold_fold():
    """Overlapping patches cut with F.unfold, mixed, and summed back with F.fold."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Conv1d(18, 18, 1)

        def forward(self, x):
            patches = self.mix(F.unfold(x, 3, padding=1, stride=2))
            return F.fold(patches, x.shape[-2:], 3, padding=1, stride=2)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 2, 8, 10),), (torch.randn(3, 2, 12, 14),)


def case_pixel_shuffle_norms():
    """pixel_unshuffle, GroupNorm with one group, InstanceNorm and pixel_shuffle, dynamic sizes."""
    torch.manual_seed(0)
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
    return net.eval(), (torch.randn(2, 3, 8, 12),), (torch.randn(3, 3, 14, 16),)


def case_lstm_gru_dynamic_length():
    """A bidirectional LSTM feeding a GRU and a linear layer, dynamic batch and length."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 6, batch_first=True, bidirectional=True)
            self.gru = nn.GRU(12, 5, batch_first=True)
            self.fc = nn.Linear(5, 3)

        def forward(self, x):
            y, last = self.gru(self.lstm(x)[0])
            return self.fc(y), last

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 7, 4),), (torch.randn(3, 11, 4),)


def case_packed_lstm():
    """An LSTM over a packed batch with the lengths given as a tensor."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 6, batch_first=True, bidirectional=True)

        def forward(self, x, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
            return nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randn(2, 7, 4), torch.tensor([5, 7])),
        (torch.randn(3, 11, 4), torch.tensor([11, 3, 8])),
    )


def case_attention_masks():
    """MultiheadAttention with a causal mask and a key padding mask, dynamic batch and length."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.attn = nn.MultiheadAttention(8, 2, batch_first=True)

        def forward(self, x, padding):
            n = x.shape[1]
            causal = torch.ones(n, n, dtype=torch.bool, device=x.device).triu(1)
            return self.attn(x, x, x, key_padding_mask=padding, attn_mask=causal)

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randn(2, 6, 8), torch.arange(6) >= torch.tensor([[6], [4]])),
        (torch.randn(3, 9, 8), torch.arange(9) >= torch.tensor([[5], [9], [7]])),
    )


def case_transformer_encoder_padding():
    """nn.TransformerEncoder with a padding mask; under no_grad its fast path zeroes the padded rows."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(20, 8)
            self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)

        def forward(self, ids):
            return self.encoder(self.embed(ids), src_key_padding_mask=ids == 0)

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randint(1, 20, (2, 6)) * (torch.arange(6) < torch.tensor([[6], [4]])),),
        (torch.randint(1, 20, (3, 9)) * (torch.arange(9) < torch.tensor([[5], [9], [7]])),),
    )


def case_complex_rotary():
    """Rotary position embedding through a complex64 buffer and view_as_complex."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            angle = torch.outer(torch.arange(32.0), 100.0 ** (-torch.arange(4.0) / 4))
            self.register_buffer("turn", torch.polar(torch.ones_like(angle), angle))
            self.fc = nn.Linear(8, 8)

        def forward(self, x):
            z = torch.view_as_complex(self.fc(x).unflatten(-1, (4, 2)))
            return torch.view_as_real(z * self.turn[: x.shape[1]]).flatten(2)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 6, 8),), (torch.randn(3, 11, 8),)


def case_fft_filter():
    """A learned global filter: rfft2, complex multiplication, irfft2."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.randn(3, 8, 7, 2))

        def forward(self, x):
            z = torch.fft.rfft2(x, norm="ortho") * torch.view_as_complex(self.gain)
            return torch.fft.irfft2(z, s=(8, 12), norm="ortho")

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 3, 8, 12),), (torch.randn(3, 3, 8, 12),)


def case_stft_spectrogram():
    """Audio front end: centred stft with a Hann window and log power, dynamic length."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("window", torch.hann_window(32))

        def forward(self, wave):
            z = torch.stft(wave, 32, hop_length=8, window=self.window, return_complex=True)
            return torch.log1p(z.abs() ** 2)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 128),), (torch.randn(3, 203),)


def case_repeat_interleave_durations():
    """Text-to-speech length regulator: each token is repeated by its own duration."""

    class Net(nn.Module):
        def forward(self, tokens, durations):
            return tokens.repeat_interleave(durations, dim=0).repeat_interleave(2, dim=1)

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randn(5, 3), torch.tensor([2, 1, 3, 1, 2])),
        (torch.randn(7, 3), torch.tensor([1, 4, 0, 2, 2, 1, 3])),
    )


def case_cumprod_rendering():
    """Volume rendering weights from cumprod, and their cumsum."""

    class Net(nn.Module):
        def forward(self, density):
            alpha = density.sigmoid()
            through = torch.cumprod(F.pad(1 - alpha[:, :-1], (1, 0), value=1.0), 1)
            return (alpha * through).cumsum(1)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(4, 8),), (torch.randn(6, 13),)


def case_bucketize_searchsorted():
    """Embed a pitch value by bucketize, and invert a per-row distribution by searchsorted."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("edges", torch.linspace(-1, 1, 7))
            self.embed = nn.Embedding(8, 3)

        def forward(self, x, u):
            return self.embed(torch.bucketize(x, self.edges)), torch.searchsorted(x.softmax(1).cumsum(1), u)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 6), torch.rand(2, 4)), (torch.randn(3, 6), torch.rand(3, 4))


def case_atan2_on_axes():
    """Gradient direction by atan2; only the second input has points exactly on the axes."""

    class Net(nn.Module):
        def forward(self, v):
            return torch.atan2(v[:, 1], v[:, 0])

    torch.manual_seed(0)
    axes = torch.tensor([[0.0, 0.0], [-1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, -1.0]])
    return Net().eval(), (torch.randn(6, 2),), (torch.cat([torch.randn(4, 2), axes]),)


def case_matrix_inverse():
    """Back-project points with the inverse of a 3x3 camera matrix that is an input."""

    class Net(nn.Module):
        def forward(self, camera, points):
            return torch.linalg.inv(camera) @ points

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.eye(3) * 3 + torch.rand(2, 3, 3), torch.randn(2, 3, 5)),
        (torch.eye(3) * 3 + torch.rand(4, 3, 3), torch.randn(4, 3, 5)),
    )


def case_cdist_nearest():
    """Distances to a memory bank with cdist, and the three nearest entries."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("bank", torch.randn(12, 4))

        def forward(self, x):
            return torch.cdist(x, self.bank).topk(3, largest=False)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(6, 4),), (torch.randn(40, 4),)


def case_data_dependent_if():
    """Divide by 255 only if the values look like bytes; the two inputs take different branches."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 3)

        def forward(self, x):
            if x.max() > 1:
                x = x / 255
            return self.conv(x)

    torch.manual_seed(0)
    return Net().eval(), (torch.rand(2, 3, 6, 6),), (torch.rand(2, 3, 6, 6) * 255,)


def case_value_check_only():
    """A check on values that only raises; valid inputs always take the same branch."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 3)

        def forward(self, x):
            if not torch.isfinite(x).all():
                raise ValueError("the input must be finite")
            return self.fc(x)

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 4),), (torch.randn(5, 4),)


def case_item_as_size():
    """The longest length is read with .item() and used to cut the batch and build its mask."""

    class Net(nn.Module):
        def forward(self, x, lengths):
            n = int(lengths.max().item())
            mask = torch.arange(n, device=x.device) < lengths[:, None]
            return x[:, :n] * mask[..., None]

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randn(2, 10, 3), torch.tensor([4, 6])),
        (torch.randn(3, 10, 3), torch.tensor([9, 2, 5])),
    )


def case_uint8_image():
    """A uint8 NHWC BGR frame is flipped and transposed before the cast; the mask leaves as uint8."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 3, padding=1, bias=False)

        def forward(self, frame):
            logits = self.conv(frame.flip(-1).permute(0, 3, 1, 2).float() / 255 - 0.5)
            return logits, logits.argmax(1).to(torch.uint8)

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randint(256, (2, 6, 8, 3), dtype=torch.uint8),),
        (torch.randint(256, (3, 9, 11, 3), dtype=torch.uint8),),
    )


def case_dict_none_io():
    """A dict of tensors, a None and a Python float go in; a nested dict holding a None comes out."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 3)

        def forward(self, batch, mask=None, temperature=1.0):
            y = self.fc(batch["features"]) + batch["prior"]
            if mask is not None:
                y = y * mask
            return {"logits": y, "loss": None, "extra": {"probs": (y / temperature).softmax(-1)}}

    torch.manual_seed(0)
    return (
        Net().eval(),
        ({"features": torch.randn(2, 4), "prior": torch.randn(2, 3)}, None, 0.5),
        ({"features": torch.randn(5, 4), "prior": torch.randn(5, 3)}, None, 0.5),
    )


def case_custom_object_output():
    """The result is an instance of a plain Python class that holds the tensors."""

    class Result:
        def __init__(self, boxes, scores):
            self.boxes = boxes
            self.scores = scores

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(6, 5)

        def forward(self, x):
            y = self.fc(x)
            return Result(y[:, :4], y[:, 4].sigmoid())

    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 6),), (torch.randn(5, 6),)


def case_cached_grid():
    """YOLO-like head that rebuilds its cached grid when the size changes; the cache is already warm."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 5, 2, stride=2)
            self.cells = torch.zeros(0, 0, 2)

        def forward(self, x):
            y = self.conv(x).permute(0, 2, 3, 1).sigmoid()
            h, w = y.shape[1:3]
            if self.cells.shape[:2] != (h, w):
                axes = torch.arange(w, device=x.device), torch.arange(h, device=x.device)
                self.cells = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1).float()
            y[..., :2] = (y[..., :2] + self.cells) * 2
            return y.flatten(1, 2)

    torch.manual_seed(0)
    net = Net().eval()
    x = torch.randn(2, 3, 8, 12)
    with torch.no_grad():
        net(x)
    return net, (x,), (torch.randn(2, 3, 14, 16),)


def case_data_parallel():
    """A model that is still wrapped in nn.DataParallel."""
    torch.manual_seed(0)
    net = nn.DataParallel(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()))
    return net.eval(), (torch.randn(2, 3, 6, 6),), (torch.randn(5, 3, 6, 6),)


def case_per_sample_conv():
    """Tracker-style correlation: the kernel is an input and groups is batch * channels."""

    class Net(nn.Module):
        def forward(self, search, template):
            b, c, h, w = search.shape
            y = F.conv2d(search.reshape(1, b * c, h, w), template.reshape(b * c, 1, 3, 3), groups=b * c)
            return y.reshape(b, c, h - 2, w - 2)

    torch.manual_seed(0)
    return (
        Net().eval(),
        (torch.randn(2, 4, 8, 8), torch.randn(2, 4, 3, 3)),
        (torch.randn(3, 4, 8, 8), torch.randn(3, 4, 3, 3)),
    )


def case_fp16_overflow_norm():
    """Hand-written RMS norm whose squares pass 65504, and a -1e9 mask: right in fp32, not in naive fp16."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(8, 8)
            self.outer = nn.Linear(8, 4)

        def forward(self, x, keep):
            y = self.inner(x) * 1000
            y = self.outer(y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-12))
            return (y + (1 - keep) * -1e9).softmax(-1)

    torch.manual_seed(0)
    return (Net().eval(), (torch.randn(2, 8), 1 - torch.eye(2, 4)), (torch.randn(3, 8), 1 - torch.eye(3, 4).flip(1)))
