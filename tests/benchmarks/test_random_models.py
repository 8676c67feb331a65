"""A few of the random models, the kinds of lines that they have failed on, and the judge itself."""

import pytest
from helpers import slow

import torch2trtkit
from benchmarks.random_models import judge
from benchmarks.random_models.models import draw


def test_a_wrong_export_is_noticed(monkeypatch):
	load = torch2trtkit.load_onnx
	monkeypatch.setattr(torch2trtkit, "load_onnx", lambda path: lambda x: load(path)(x) * 1.01)
	assert judge.judge([], 0, "rtx").verdict == "wrong"


def test_a_failure_shrinks_to_the_lines_that_cause_it(monkeypatch):
	lines = [f"x = x + {number}" for number in range(5)]
	failure = judge.Outcome("refused", "")
	right = judge.Outcome("right", "")
	monkeypatch.setattr(judge, "judge", lambda kept, *_: failure if {*lines[1::2]} <= {*kept} else right)
	assert judge.shrink(lines, failure, 0, None) == (lines[1::2], failure)


CROP = "x = x[..., h // 4 : h - h // 4, : w - w % 2]"
KINDS = {
	"drawn": draw(0),
	"branch after a crop": [CROP, "if h > w: x = x.flip(3)"],
	"eight sides": [f"if {test}: x = x[..., 1:, 1:]" for test in ("h % 2", "w % 2", "n > 2")],
	"branch after a resize": ["x = F.interpolate(x, scale_factor=1.5)", "if h > w: x = x.flip(3)"],
	"write into a crop": ["x = x[:, :, : h // 4 * 4]", "x[x < 0] = 0"],
	"unshuffle of a crop": ["x = F.pixel_unshuffle(x[..., : h - h % 2, : w - w % 2], 2)"],
	"bound of either sign": ["x = x[:, :, : 2 * h - 45, 20 - w :].sum(2)"],
	"resize after a pad": ["x = F.pad(x, (0, 0, 0, h % 4))", "x = x + F.interpolate(skip, (h, w), mode='bilinear')"],
	"resize after a crop": [CROP, "x = F.interpolate(x, scale_factor=2) * F.interpolate(skip, (2 * h, 2 * w))"],
}
QUICK = ("drawn", "unshuffle of a crop", "resize after a crop")


@pytest.mark.builds
@pytest.mark.parametrize("kind", [kind if kind in QUICK else slow(kind) for kind in KINDS])
def test_lines_build_together(kind):
	outcome = judge.judge(KINDS[kind], 0)
	assert outcome.verdict == "right", outcome.detail
