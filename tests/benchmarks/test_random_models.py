"""A few of the random models, and the judge itself."""

import pytest

import torch2trtkit
from benchmarks.random_models import judge
from benchmarks.random_models.models import draw


@pytest.mark.builds
def test_a_random_model_converts():
	outcome = judge.judge(draw(0), 0)
	assert outcome.verdict == "right", outcome.detail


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
