"""Relatives of the models in patterns.py. A family is one model, with an output for each member."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import MultivariateNormal
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torchvision import ops


class Family(nn.Module):
    """`inputs` makes the arguments for a size, which is about 10 as a rule."""

    def __init__(self, inputs, members, **parts):
        super().__init__()
        self.inputs, self.members = inputs, members
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, *args):
        return {name: member(*args) for name, member in self.members.items()}


def put(x, index, values):
    y = x.clone()
    y[index] = values
    return y


def sizes():
    return Family(
        lambda n: (torch.randn(n // 4, 2, n, n + 5),),
        {
            "floor of a negative": lambda x: x[:, :, : -(-x.shape[2] // 3)] * ((3 - x.shape[3]) // 4),
            "modulo of a negative": lambda x: F.pad(x, (0, -x.shape[3] % 8, 0, (7 - x.shape[2]) % 4)),
            "ceil": lambda x: F.interpolate(x, size=(math.ceil(x.shape[2] * 0.7), math.floor(x.shape[3] / 1.5))),
            "round": lambda x: x[..., : round(x.shape[3] * 0.45)].sum(3),
            "root": lambda x: x / math.sqrt(x.shape[2]) * x.numel() ** -0.5,
            "least": lambda x: x[:, :, : min(x.shape[2], 11)].mean(2),
            "roll": lambda x: x.roll((x.shape[2] // 2, -1), (2, 3)),
            "halves": lambda x: torch.split(x, [x.shape[3] // 2, x.shape[3] - x.shape[3] // 2], 3),
        },
    )


def sizes_as_arguments():
    def pyramid(x):
        height, width = x.shape[2:]
        return F.max_pool2d(x, (math.ceil(height / 2), math.ceil(width / 3)), (height // 2, width // 3))

    return Family(
        lambda n: (torch.randn(n // 4, 2, n, n + 5),),
        {
            "global pools": lambda x: (F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, kernel_size=x.size()[2:])),
            "pyramid": pyramid,
            "strips": lambda x: F.avg_pool2d(x, (x.shape[2], 4), 3, (0, 1), ceil_mode=True),
            "divisor": lambda x: F.avg_pool2d(x, 2, divisor_override=3),
            "ramp": lambda x: x * torch.linspace(-1, 1, x.shape[3]),
            "thirds": lambda x: x.tensor_split(3, 3),
            "diagonal": lambda x: (x @ x.mT + torch.eye(x.shape[2])).diagonal(0, 2, 3),
            "taken": lambda x: x.take_along_dim(x[:, :1].argmax(3, keepdim=True), 3),
            "copied": lambda x: torch.empty_like(x).copy_(x[0, 0, :, :1]),
        },
    )


def sizes_through_python():
    table = torch.randn(1, 2, 7, 7)

    def letterbox(x):
        ratio = min(8 / x.shape[2], 8 / x.shape[3])
        height, width = (int(size * ratio + 0.5) for size in x.shape[2:])
        return F.pad(F.interpolate(x, (height, width), mode="bilinear"), (0, 8 - width, 0, 8 - height))

    def cached(x):
        cache = {}
        return x + cache.setdefault(x.shape[2:], torch.arange(x.shape[3]))

    def stretched(x, mode):
        return x + F.interpolate(table, scale_factor=[(size + 0.1) / 7 for size in x.shape[2:]], mode=mode)

    return Family(
        lambda n: (torch.randn(n // 4, 2, n, n + 5),),
        {
            "divmod": lambda x: x[:, :, : sum(divmod(x.shape[2], 4))],
            "ceil": lambda x: F.pad(x, (0, int(np.ceil(x.shape[3] / 8)) * 8 - x.shape[3])),
            "product": lambda x: x.view(len(x), int(np.prod(x.shape[1:]))) / np.sqrt(x.shape[2]),
            "rows": lambda x: x[range(len(x)), x[:, :, 0, 0].argmax(1)],
            "as a tensor": lambda x: torch.Tensor([*x.shape]) + torch.as_tensor(x.shape) + x.new_tensor(x.shape[2]),
            "letterbox": letterbox,
            "cached": cached,
            "stretched": lambda x: (stretched(x, "bicubic"), stretched(x, "bilinear")),
        },
    )


def arrangements():
    def diagonals(x):
        y = (x @ x.T).fill_diagonal_(0)
        y.diagonal(-1).add_(x[1:, 0])
        return y

    return Family(
        lambda n: (torch.randn(n, n + 5),),
        {
            "stacks": lambda x: (torch.hstack([x, x]), torch.vstack([x, x[0]]), torch.column_stack([x[:, 0], x])),
            "diagonals": diagonals,
            "pairs": lambda x: (x[tuple(torch.triu_indices(*x.shape, 1))], F.pdist(x)),
            "unravelled": lambda x: (torch.unravel_index(x.argmax(), x.shape), x.take(x[0].argsort())),
            "first places": lambda x: torch.nonzero_static(x > 2, size=5),
            "blocks": lambda x: torch.kron(x, x[:2, :3]),
            "from a place": lambda x: x.data.narrow(1, x[0, :4].argmax(), 3),
            "squeezed": lambda x: (x.squeeze(1), F.max_pool1d(x, 13, 1000).squeeze(1)),
            "one-hot": lambda x: F.one_hot(x.argmax(1)),
            "moments": lambda x: (x.cov(), x.corrcoef(), x.amax(), x.fmax(x.log())),
        },
    )


def layers():
    bag, limited = nn.EmbeddingBag(20, 4, padding_idx=0), nn.Embedding(20, 4, max_norm=1.5)
    up, dilated = nn.ConvTranspose1d(4, 2, 3, 2, 1), nn.ConvTranspose1d(4, 2, 3, 2, dilation=2)
    transformer = nn.Transformer(4, 2, 1, 1, 8, batch_first=True)
    basis = torch.randn(6, 4)

    def adapted(x):
        count = x.shape[0] * x.shape[1]
        return F.batch_norm(x.reshape(1, count, 4), x.new_zeros(count), x.new_ones(count), training=True)

    return Family(
        lambda n: (torch.randn(n // 4, n, 4), torch.randint(20, (n // 4, n))),
        {
            "bags": lambda x, i: (bag(i), bag(i[0], torch.tensor([0, 2, 2, 7]))),
            "limited": lambda x, i: limited(i),
            "to a size": lambda x, i: (up(x[:, ::2].mT, output_size=x.shape[1:2]), dilated(x.mT)),
            "masked": lambda x, i: transformer(x, x, tgt_mask=transformer.generate_square_subsequent_mask(x.shape[1])),
            "adapted": lambda x, i: adapted(x),
            "distribution": lambda x, i: torch.distributions.Normal(x, x.exp()).log_prob(x * 2),
            "of the weights": lambda x, i: x @ torch.linalg.pinv(basis) @ torch.linalg.qr(basis)[0],
        },
        bag=bag,
        limited=limited,
        up=up,
        dilated=dilated,
        transformer=transformer,
    )


def adaptive_pools():
    return Family(
        lambda n: (torch.randn(n // 4, 2, n, n + 5),),
        {
            "average": lambda x: F.adaptive_avg_pool2d(x, (3, 7)),
            "more bins than pixels": lambda x: F.adaptive_avg_pool2d(x, (20, None)),
            "1-D": lambda x: F.adaptive_avg_pool1d(x[:, 0], 4),
            "3-D": lambda x: F.adaptive_avg_pool3d(x[:, None], (1, 2, 3)),
            "area": lambda x: F.interpolate(x, size=(4, 5), mode="area"),
            "maximum": lambda x: F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
            "3-D maximum": lambda x: F.adaptive_max_pool3d(x[:, None], (1, None, 3)),
            "to a dynamic size": lambda x: (
                F.adaptive_max_pool2d(x, (x.shape[2] // 2, 3)),
                F.interpolate(x[:, 0], scale_factor=0.6, mode="area"),
            ),
            "1-D maximum": lambda x: F.adaptive_max_pool1d(x[:, 0], 3),
        },
    )


def pooling_indices():
    def unpooled(x):
        y, indices = F.max_pool2d(x, 2, return_indices=True)
        return F.max_unpool2d(y * 2, indices, 2, output_size=x.shape[2:])

    return Family(
        lambda n: (torch.randn(n // 4, 2, n, n + 5),),
        {
            "ties": lambda x: F.max_pool2d(x.relu(), 3, 2, 1, return_indices=True),
            "dilated": lambda x: F.max_pool2d(x, 2, 1, dilation=2),
            "1-D": lambda x: F.max_pool1d(x[:, 0], 3, 2, return_indices=True),
            "1-D without indices": lambda x: F.max_pool1d(x[:, 0], 3, 2, 1, ceil_mode=True),
            "unpooled": unpooled,
        },
    )


def integers():
    def inputs(n):
        divisors = torch.randint(1, 9, (n, 3)) * (torch.randint(2, (n, 3)) * 2 - 1)
        return torch.randint(-(2**26), 2**26, (n, 3)), divisors

    return Family(
        inputs,
        {
            "floor": lambda a, b: (a // b, a // -3, 100 // b),
            "trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
            "remainder": lambda a, b: (a % b, a % 7, a.fmod(b)),
            "logic": lambda a, b: (a & b, a | 0x50, a ^ b, ~a, a & 255),
            "shifts": lambda a, b: (a >> 3, a >> b.abs(), b << 4, 1 << b.abs()),
            "flags": lambda a, b: ((a > 0) ^ (b > 0), ~(a > 0) | (b > 2), (a > 0) & True),
            "with floats": lambda a, b: (1.0 - b, 7.5 // b, b * (a.shape[0] / 3), a.shape[0] / 2 - b),
            "products": lambda a, b: (b @ b.T, b @ b[0], b.floor()),
            "running sum": lambda a, b: (b.cumsum(0), (b > 0).cumsum(0)),
        },
    )


def frames():
    return Family(
        lambda n: (torch.randint(256, (n // 4, n, 6, 3), dtype=torch.uint8),),
        {
            "cropped": lambda x: x[:, 1:, :, [2, 1, 0]].permute(0, 3, 1, 2),
            "wrapping": lambda x: (x + 200, x * 3, 10 - x),
            "bits": lambda x: (x >> 4, x & 0xF0, ~x, x << 2),
            "threshold": lambda x: torch.where(x > 128, x, 0),
            "joined": lambda x: F.pad(torch.cat([x, x // 2], 3), (1, 1), value=114),
            "extreme": lambda x: (x.amax(3), x.sum(3)),
            "from floats": lambda x: (x.float() * 1.5 - 20.25).clamp(0, 255).to(torch.uint8),
            "resized": lambda x: (F.interpolate(x, scale_factor=2), F.max_pool2d(x, 2)),
            "other widths": lambda x: (x.to(torch.int8).int(), (x.short() * 200).int()),
        },
    )


def doubles():
    return Family(
        lambda n: (torch.randn(n, 4, dtype=torch.float64),),
        {"through": lambda x: x.erf().cumsum(0), "mixed": lambda x: (x.float().double() * 3).softmax(1).float()},
    )


def masks():
    return Family(
        lambda n: (torch.randn(n, 3, 4),),
        {
            "read": lambda x: (x[x > 0], x[x[..., 0] > 0], x.masked_select(x[0] > 0)),
            "read a later axis": lambda x: x[:, x[0, :, 0] >= x[0, 0, 0]],
            "places": lambda x: ((x > 0.5).nonzero(), torch.where(x[:, 0] > 0)),
            "reduced": lambda x: x[x > 0].sum(),
            "write a number": lambda x: (put(x, x < 0, 0), put(x, x[:, 0, 0] > 0, 1.5)),
            "write a row": lambda x: put(x, x[..., 0] > 0, x[0, 0]),
            "write what was read": lambda x: put(x, x > 0, x[x > 0] * 2),
            "scattered": lambda x: x.masked_scatter(x > 0, -x),
        },
    )


def orders():
    return Family(
        lambda n: (torch.randn(n // 4, n * 3), torch.randint(5, (n // 4, n * 3))),
        {
            "sort": lambda x, k: x.sort(1, descending=True),
            "stable": lambda x, k: (k.sort(dim=1, stable=True), k.argsort(dim=0, descending=True, stable=True)),
            "dynamic k": lambda x, k: x.topk(x.shape[1] // 2, largest=False),
            "unique": lambda x, k: (k.unique(return_counts=True), k.flatten().unique_consecutive()),
        },
    )


def statistics():
    quantiles = {"quantile": lambda x: (x.quantile(0.3, 1), x.quantile(torch.tensor([0.1, 0.95])))}
    return Family(
        lambda n: (torch.randn(n // 4, n * 2 + 1),),
        {
            "kth": lambda x: x.kthvalue(3),
            "median": lambda x: (x.median(), x.median(1, keepdim=True)),
            **(quantiles if torch.__version__ >= "2.14" else {}),  # 2.11 cannot trace them on dynamic sizes
            "search": lambda x: torch.searchsorted(x.sigmoid().cumsum(1), x[:, :5].abs() * 4, right=True),
            "buckets": lambda x: torch.bucketize(x, torch.linspace(-2, 2, 50), out_int32=True),
        },
    )


def tallies():
    return Family(
        lambda n: (torch.randn(n * 2, 2), torch.randint(5, (n * 2,))),
        {
            "bins": lambda x, k: (k.bincount(minlength=7), k.bincount(x[:, 0])),
            "histogram": lambda x, k: x.histc(5),
            "mode": lambda x, k: k.mode().values,
            "median of the numbers": lambda x, k: torch.where(x > x.median(0).values, torch.nan, x).nanmedian(0),
            "first extreme": lambda x, k: (k.argmax(), k[:, None].min(0, keepdim=True), x.argmin(), x[:, 0].max(0)),
            "repeated": lambda x, k: x.repeat_interleave(k, 0),
            "listed": lambda x, k: x[: k[[0, 1]].tolist()[1] + 1],
        },
    )


def scans():
    return Family(
        lambda n: (torch.randn(n // 4, n),),
        {
            "product": lambda x: (x.cumprod(1), x.relu().cumprod(0)),
            "extremes": lambda x: (x.cummax(1), x.relu().cummin(-1)),
            "log sum": lambda x: x.logcumsumexp(1),
        },
    )


def scatter_inputs(n):
    return torch.randn(6, 3), torch.randint(5, (n * 2, 3)), torch.randn(n * 2, 3)


def scatter_reductions():
    def reduced(how):
        return lambda x, i, v: [x.scatter_reduce(0, i, v, how, include_self=own) for own in (True, False)]

    return Family(scatter_inputs, {how: reduced(how) for how in ("sum", "prod", "mean", "amax", "amin")})


def scatters():
    return Family(
        scatter_inputs,
        {
            "add": lambda x, i, v: x.T.scatter_add(1, i.T, v.T),
            "narrow index": lambda x, i, v: x.scatter_add(0, i[:, :2], v),
            "index_add": lambda x, i, v: x.index_add(0, i[:, 0], v, alpha=2),
            "index_reduce": lambda x, i, v: x.index_reduce(0, i[:, 0], v, "amax", include_self=False),
            "accumulate": lambda x, i, v: x.index_put((i[:, 0], i[:, 1] % 3), v[:, 0], accumulate=True),
            "counts": lambda x, i, v: i.new_zeros(6).scatter_add(0, i[:, 0], torch.ones_like(i[:, 0])),
        },
    )


def patches():
    def folded(x, *settings):
        return F.fold(F.unfold(x, *settings).sin(), x.shape[2:], *settings)

    return Family(
        lambda n: (torch.randn(n // 4, 2, n, n + 5),),
        {
            "dilated": lambda x: folded(x, (2, 3), (2, 1), (1, 0), (1, 2)),
            "with gaps": lambda x: folded(x, 2, 1, 0, 3),
            "windows": lambda x: x.unfold(3, 4, 3).sum(3),
        },
    )


def boxes(n, extent):
    corner = torch.rand(n, 2) * extent - 2
    return torch.cat([corner, corner + 1 + torch.rand(n, 2) * extent], 1)


def suppression():
    return Family(
        lambda n: (boxes(n * 3, 20), torch.rand(n * 3), torch.randint(3, (n * 3,))),
        {
            "batched": lambda b, s, c: ops.batched_nms(b, s, c, 0.3),
            "after a threshold": lambda b, s, c: ops.nms(b[s > 0.3], s[s > 0.3], 0.5)[:5],
            "small": lambda b, s, c: ops.remove_small_boxes(ops.clip_boxes_to_image(b, (30, 30)), 4),
        },
    )


def regions():
    return Family(
        lambda n: (torch.randn(2, 8, n, n + 3), torch.cat([torch.randint(2, (n // 2, 1)), boxes(n // 2, n * 2)], 1)),
        {
            "align": lambda x, r: ops.roi_align(x, r, (2, 3), 0.5, sampling_ratio=2),
            "pool": lambda x, r: ops.roi_pool(x, r, (3, 2), 0.5),
            "position-sensitive align": lambda x, r: ops.ps_roi_align(x, r, 2, 0.5, sampling_ratio=2),
            "position-sensitive pool": lambda x, r: ops.ps_roi_pool(x, r, 2, 0.5),
        },
    )


def resampling():
    def warped(x, theta, corners):
        return F.grid_sample(x, F.affine_grid(theta, x.shape, corners), align_corners=corners)

    return Family(
        lambda n: (torch.randn(n // 4, 2, n, n + 5), torch.eye(2, 3) + torch.randn(n // 4, 2, 3) / 4),
        {
            "bicubic": lambda x, t: F.interpolate(x, size=(5, 21), mode="bicubic", antialias=True),
            "by a factor": lambda x, t: F.interpolate(x, scale_factor=0.4, mode="bilinear", antialias=True),
            "corners": lambda x, t: F.interpolate(x, size=4, mode="bilinear", antialias=True, align_corners=True),
            "centres": lambda x, t: [F.interpolate(x, None, factor, "nearest-exact") for factor in (0.5, 0.6, 3)],
            "warp": lambda x, t: (warped(x, t, False), warped(x, t, True)),
        },
    )


def grid_samples():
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
        {f"{mode} {padding}": sampled(mode, padding, corners) for mode, padding, corners in settings},
    )


def convolutions():
    weight, bias = torch.randn(6, 2, 3, 2), torch.randn(6)

    def deformed(x, k):
        offsets = F.avg_pool2d(x, (3, 2), 2).repeat(1, 6, 1, 1) * 2
        return ops.deform_conv2d(x, offsets, weight, bias, stride=2)

    def modulated(convolve, x, kernels, **options):
        y = convolve(x.reshape(1, -1, *x.shape[2:]), kernels.flatten(0, 1), groups=x.shape[0], **options)
        return y.reshape(x.shape[0], -1, *y.shape[2:])

    return Family(
        lambda n: (torch.randn(n // 4, 4, n, 9), torch.randn(n // 4, 4, 4, 3, 3)),
        {
            "deformable in groups": deformed,
            "for each sample": lambda x, k: modulated(F.conv2d, x, k, padding=1, stride=2),
            "transposed": lambda x, k: modulated(F.conv_transpose2d, x, k, stride=2),
            "1-D": lambda x, k: modulated(F.conv1d, x[..., 0], k[..., 0], padding="same", dilation=2),
        },
    )


def transforms():
    real = torch.view_as_real
    return Family(
        lambda n: (torch.randn(n // 4, 6, n + 1),),
        {
            "dynamic length": lambda x: real(torch.fft.rfft(x)),
            "both ways": lambda x: torch.fft.irfft(torch.fft.rfft(x) ** 2, x.shape[2]),
            "complex": lambda x: real(torch.fft.ifft2(torch.fft.fft(x, dim=1, norm="forward") * 1j)),
            "shifted": lambda x: torch.fft.fftshift(torch.fft.fft2(x, norm="ortho").real, 1),
            "padded": lambda x: torch.fft.rfft(x, 16, 1).abs(),
            "cut or filled": lambda x: (torch.fft.fft2(x, (4, 13)).real, torch.fft.irfft(torch.fft.fft(x), 24)),
            "frequencies": lambda x: (torch.fft.fftfreq(x.shape[2], 0.5), torch.fft.rfftfreq(x.shape[2])),
            "window": lambda x: x * torch.hamming_window(x.shape[2]),
        },
    )


def complex_numbers():
    weights = torch.randn(2, 3, 4, dtype=torch.complex64)

    def spectral_convolution(z):
        result = torch.zeros(z.shape[0], 3, 6, dtype=torch.complex64)
        result[:, :, :4] = torch.einsum("bix,iox->box", z[:, :, :4], weights)
        return torch.fft.irfft(result)

    def of(function):
        return lambda x: torch.view_as_real(function(torch.fft.rfft(x)))

    def low_pass(z):
        z[..., 3:] = 0
        return z

    return Family(
        lambda n: (torch.randn(n, 2, 10),),
        {
            "spectral convolution": lambda x: spectral_convolution(torch.fft.rfft(x)),
            "correlation": of(lambda z: z * z.flip(1).conj()),
            "power": of(lambda z: z**3 + z**-1),
            "quotient": of(lambda z: z / (z.abs() + 1) + 2 / z - z[:, :1] / z),
            "exponential": of(lambda z: (1j * z.real).exp() - z.exp()),
            "converted": of(lambda z: z.real.to(torch.complex64) + z.new_ones(6) - torch.zeros_like(z)),
            "low-pass": of(low_pass),
            "logarithm": of(lambda z: (z + 1j).log() + (z + 1j).sqrt() + z.sgn() * torch.linalg.vector_norm(z)),
            "polar": of(lambda z: torch.polar(z.abs().sqrt(), z.imag)),
            "reduced": of(lambda z: z.sum(1) + z.mean(1) + z.mean(0)[0] + z.sum()),
            "product": of(lambda z: z.mT[..., :2] @ weights[..., 0]),
            "chosen": of(lambda z: torch.where(z.abs() > 2, -z, 0) * (z.real > 0)),
            "moved": of(lambda z: F.pad(torch.stack([z, z.roll(1, 2)], -1).flatten(2), (1, 2)).repeat(1, 2, 1)),
            "shifted": of(lambda z: torch.fft.ifftshift(torch.fft.fftshift(z, (1, 2)), 0)),
        },
    )


def spectrograms():
    window = torch.hann_window(24)

    def denoised(x):
        z = torch.stft(x, 32, 8, 24, window, normalized=True, return_complex=True)
        return torch.istft(z * z.abs().sigmoid(), 32, 8, 24, window, normalized=True, length=x.shape[1])

    return Family(
        lambda n: (torch.randn(n // 4, n * 13), torch.randn(n // 4, 1200)),
        {
            "there and back": lambda x, y: denoised(x),
            "two-sided": lambda x, y: x.stft(24, 5, 24, window, False, onesided=False, return_complex=True).abs(),
            "long": lambda x, y: torch.fft.irfft(torch.fft.rfft(y) * torch.linspace(1, 0, 601)),
        },
    )


def geometry():
    def inputs(n):
        pivoted = torch.eye(4).roll(1, 0) * 3 + torch.rand(n // 4, 4, 4) * (1 - torch.eye(4))
        return pivoted, torch.randn(n // 4, n, 4).round(decimals=1)

    return Family(
        inputs,
        {
            "inverse": lambda m, p: (m.inverse(), torch.linalg.det(m[:, :3, :3])),
            "solve": lambda m, p: torch.linalg.solve(m, p.mT),
            "gaussian": lambda m, p: MultivariateNormal(m[:, 0], m @ m.mT).log_prob(p[:, 0]) + (m @ m.mT).logdet(),
            "distances": lambda m, p: [torch.cdist(p, m, order) for order in (1, 2, 3, math.inf)],
            "lengths": lambda m, p: p.hypot(p.flip(1)).copysign(p.round()),
            "angles": lambda m, p: (torch.atan2(p.round(), p.flip(2).round()), torch.complex(p, p.flip(1)).angle()),
        },
    )


def recurrent():
    gru, rnn = nn.GRU(3, 4, 2, bidirectional=True), nn.RNN(3, 4, nonlinearity="relu", bias=False, batch_first=True)
    lstm = nn.LSTM(3, 4, 2, batch_first=True)
    projected = nn.LSTM(3, 4, batch_first=True, bidirectional=True, proj_size=2)

    def listed(x, lengths):
        y, state = projected(pack_padded_sequence(x, lengths.tolist(), True, False), projected(x)[1])
        return pad_packed_sequence(y, True, total_length=x.shape[1])[0], state

    def packed(x, lengths):
        y, last = gru(pack_padded_sequence(x.transpose(0, 1), lengths, enforce_sorted=False))
        return pad_packed_sequence(y, padding_value=-1, total_length=x.shape[1]), last

    return Family(
        lambda n: (torch.randn(n // 4, n, 3), torch.randint(1, n + 1, (n // 4,))),
        {
            "packed": packed,
            "projected, with listed lengths": listed,
            "plain": lambda x, n: rnn(x),
            "with a state": lambda x, n: lstm(x, lstm(x.flip(1))[1]),
            "no batch": lambda x, n: lstm(x[0]),
        },
        gru=gru,
        rnn=rnn,
        lstm=lstm,
        projected=projected,
    )


FAMILIES = [
    *(sizes, sizes_as_arguments, sizes_through_python, arrangements, layers),
    *(adaptive_pools, pooling_indices, integers, frames, doubles),
    *(masks, orders, statistics, tallies, scans),
    *(scatter_reductions, scatters, patches, suppression, regions, resampling, grid_samples, convolutions),
    *(transforms, complex_numbers, spectrograms, geometry, recurrent),
]
