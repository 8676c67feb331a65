"""The parts of the benchmark against peers that need no GPU."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch

from benchmarks.peers import accuracy, results, schedule, table, targets, worker
from benchmarks.peers.__main__ import report
from benchmarks.peers.pretrained import Classifier
from benchmarks.peers.results import Row
from benchmarks.peers.routes import Route
from benchmarks.peers.workload import fully_converted


def test_detections_are_paired_by_class_and_overlap():
	boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 40, 40]])
	expected = boxes, torch.tensor([0.9, 0.8]), torch.tensor([1, 2])
	assert accuracy.detection_error(expected, [part.flip(0) for part in expected]) == (0, 0)
	assert accuracy.detection_error(expected, (*expected[:2], torch.tensor([1, 3]))) == (0, 2)
	assert accuracy.detection_error(expected, [part[:0] for part in expected]) == (None, 2)
	assert accuracy.detection_error(expected, (boxes * 1.01, *expected[1:]))[0] == pytest.approx(0.01, rel=0.5)
	assert accuracy.error([boxes, boxes], [boxes, boxes * torch.nan]) is None


def test_a_worker_records_every_outcome(tmp_path, monkeypatch):
	crops = {"held_out": [torch.randn(6, 8)], "new_crops": [torch.randn(6, 8)]}
	workload = fully_converted(Classifier(torch.nn.Linear(8, 4)), (torch.randn(5, 8),), **crops)
	monkeypatch.setitem(worker.MODELS, "tiny", lambda assets: workload)
	monkeypatch.setitem(worker.ROUTES, "broken", Route(lambda workload, work: 1 / 0))
	monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="11.0", BuilderFlag=object))
	monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
	monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "none")
	session = worker.Session(tmp_path, tmp_path, "tiny")
	session.load()

	def row(route):
		steps = [("prepare", route), *[("turn", route, 2)] * 3, ("finish", route)]
		return Row("tiny", route, **{key: value for step in steps for key, value in session.answer(*step).items()})

	exact, half = row("eager-fp32"), row("eager-fp16")
	assert (exact.error, exact.top1, exact.top1_new_crops, exact.crops, exact.calls) == (0, 1, 1, 6, 4)
	assert 0 < half.error < 1e-2 and 0 < half.median_ms <= half.p99_ms
	assert session.answer("prepare", "plain")["status"] == "not available"
	assert "ZeroDivisionError" in session.answer("prepare", "broken")["note"]


def test_the_run_outlives_a_crash_and_a_hang(tmp_path, monkeypatch):
	script = """for line in open(0):
		if "plain" in line: exit(3)
		if "compile" not in line: print("{}", flush=True)"""
	start = schedule.Worker
	monkeypatch.setattr(schedule, "Worker", lambda _, variables: start([sys.executable, "-c", script], variables))
	rows = [Row("vit", route) for route in ("eager-fp32", "compile", "plain", "plain-graph")]
	options = SimpleNamespace(work=tmp_path, assets="", compile_python="", calls=1, jobs=2, limit=3)
	schedule.measure(rows, options, lambda: None)
	assert [row.note or row.status for row in rows] == [
		"measured",
		"it ran out of time in prepare",
		"its process ended with status 3",
		"plain built no engine",
	]


def test_a_target_needs_a_right_result_from_the_same_run():
	def verdicts(**ours):
		plain = Row("vit", "plain-graph", median_ms=2.0, error=0.0)
		return [one.met for one in targets.ratios([plain, Row("vit", "ours-fp16", **ours)])]

	assert verdicts(median_ms=1.5, error=0.0) == [True, True]
	assert verdicts(median_ms=2.0, error=0.0) == [True, False]
	assert verdicts(median_ms=1.5) == [False, False]
	assert verdicts(median_ms=1.5, error=0.0, run="later") == verdicts() == [None, None]


def test_table():
	rows = [
		Row("m", "eager-fp32", "measured", median_ms=4.0, p99_ms=5.0, error=0.0),
		Row("m", "plain", note="a | b"),
		Row("m", "ours-fp16", "measured", median_ms=1.0, p99_ms=2.0, error=1e-3),
	]
	assert table.markdown(rows).splitlines()[3:5] == [
		r"| m | plain | failed |  |  |  | a \| b |",
		"| m | ours-fp16 | 1.000 ms | 2.000 ms | 4.00 | 1.0e-03 |  |",
	]


def test_format_1_opens_and_an_unknown_one_is_refused(tmp_path):
	row = {"model": "minilm", "route": "ours-replay", "status": "measured", "median_ms": 1, "p99_ms": 2, "error": 0}
	(path := tmp_path / "results.json").write_text(json.dumps({"format": 1, "rows": [row]}))
	assert "| minilm | ours-replay | 1.000 ms |" in report(path)
	path.write_text('{"format": 3, "rows": []}')
	with pytest.raises(ValueError, match="format 1 or 2"):
		results.read(path)
