"""Kinds of lines that the random models have failed on."""

import pytest
from helpers import slow

from benchmarks.random_models.judge import judge

CROP = "x = x[..., h // 4 : h - h // 4, : w - w % 2]"
KINDS = {
	"branch after a crop": [CROP, "if h > w: x = x.flip(3)"],
	"eight sides": [f"if {test}: x = x[..., 1:, 1:]" for test in ("h % 2", "w % 2", "n > 2")],
	"branch after a resize": ["x = F.interpolate(x, scale_factor=1.5)", "if h > w: x = x.flip(3)"],
	"write into a crop": ["x = x[:, :, : h // 4 * 4]", "x[x < 0] = 0"],
	"unshuffle of a crop": ["x = F.pixel_unshuffle(x[..., : h - h % 2, : w - w % 2], 2)"],
	"bound of either sign": ["x = x[:, :, : 2 * h - 45, 20 - w :].sum(2)"],
	"resize after a pad": ["x = F.pad(x, (0, 0, 0, h % 4))", "x = x + F.interpolate(skip, (h, w), mode='bilinear')"],
	"resize after a crop": [CROP, "x = F.interpolate(x, scale_factor=2) * F.interpolate(skip, (2 * h, 2 * w))"],
}
QUICK = ("unshuffle of a crop", "resize after a crop")


@pytest.mark.builds
@pytest.mark.parametrize("kind", [kind if kind in QUICK else slow(kind) for kind in KINDS])
def test_lines_build_together(kind):
	outcome = judge(KINDS[kind], 0)
	assert outcome.verdict == "right", outcome.detail
