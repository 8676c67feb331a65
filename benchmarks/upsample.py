"""Times nearest upsampling between two convolutions in an fp16 engine: as Resize, and as view and expand.

python -m benchmarks.upsample
"""

import tempfile
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.timing import compare_times
from torch2trtkit import export_engine, load_engine


class Neck(nn.Module):
	"""Two convolutions with nearest upsampling by 2 between them."""

	def __init__(self, as_resize: bool) -> None:
		super().__init__()
		self.before = nn.Conv2d(16, 128, 1)
		self.after = nn.Conv2d(128, 16, 1)
		self.as_resize = as_resize

	def forward(self, x: torch.Tensor) -> torch.Tensor:
		"""Takes [B, 16, H, W] to [B, 16, 2H, 2W], by interpolation or by view and expand."""
		x = self.before(x)
		if self.as_resize:
			return self.after(F.interpolate(x, scale_factor=2))
		return self.after(x[:, :, :, None, :, None].expand(-1, -1, -1, 2, -1, 2).flatten(4, 5).flatten(2, 3))


def main() -> None:
	"""Builds an engine of each form, and prints their times."""
	x = torch.randn(8, 16, 52, 52, device="cuda")
	calls = {}
	with tempfile.TemporaryDirectory() as folder:
		for name in ("expand", "Resize"):
			export_engine(Neck(name == "Resize").cuda(), x, Path(folder, name), precision="fp16")
			calls[name] = partial(load_engine(Path(folder, name)), x)
	compare_times({"expand": calls["expand"]}, {"Resize": calls["Resize"]})


if __name__ == "__main__":
	main()
