"""The parts of the benchmark against peers that need no GPU."""

import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch

from benchmarks.peers import accuracy, chart, results, schedule, table, worker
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
    torch.manual_seed(0)
    crops = {"held_out": [torch.randn(6, 8)], "new_crops": [torch.randn(6, 8)]}
    workload = fully_converted(Classifier(torch.nn.Linear(8, 4)), (torch.randn(5, 8),), **crops)
    monkeypatch.setitem(worker.MODELS, "tiny", lambda assets: workload)
    monkeypatch.setitem(worker.ROUTES, "broken", Route(lambda workload, work: 1 / 0))
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="11.0", BuilderFlag=object))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "none")
    path = tmp_path / "results.json"
    worker.work(path, tmp_path, 2, "tiny", ["eager-fp32", "plain", "eager-fp16", "broken", "compile"])

    exact, absent, half, broken = results.read(path)
    assert (exact.error, exact.top1, exact.top1_new_crops, exact.crops, exact.calls) == (0, 1, 1, 6, 20)
    assert 0 < half.error < 1e-2 and 0 < half.median_ms <= half.p99_ms
    assert absent.status == "not available" and "TensorRT 11.0 has no fp16" in absent.note
    assert broken.status == "failed" and "ZeroDivisionError" in broken.note


def test_the_run_outlives_a_crash(tmp_path, monkeypatch):
    path = tmp_path / "results.json"
    started = []

    def crash_on_plain(command, env):
        for route in command[command.index("minilm") + 1 :]:
            started.append((command[0], route))
            if route == "plain":
                return SimpleNamespace(returncode=-11)
            results.add(path, Row("minilm", route, "measured"))
        return SimpleNamespace(returncode=0)

    monkeypatch.setattr(schedule.subprocess, "run", crash_on_plain)
    schedule.run_model(
        path, tmp_path, 1, "minilm", ["eager-fp32", "compile", "plain", "plain-graph", "ours-fp16"], "py"
    )
    assert started == [*((sys.executable, route) for route in ("eager-fp32", "plain", "ours-fp16")), ("py", "compile")]
    assert {row.route: row.note for row in results.read(path) if row.status == "failed"} == {
        "plain": "its process ended with status -11",
        "plain-graph": "plain built no engine",
    }


def test_table_and_chart():
    rows = [
        Row("m", "eager-fp32", "measured", median_ms=4.0, p99_ms=5.0, error=0.0),
        Row("m", "plain", note="a | b"),
        Row("m", "ours-fp16", "measured", median_ms=1.0, p99_ms=2.0, error=1e-3),
    ]
    assert table.markdown(rows).splitlines()[3:5] == [
        r"| m | plain | failed |  |  |  | a \| b |",
        "| m | ours-fp16 | 1.000 ms | 2.000 ms | 4.00 | 1.0e-03 |  |",
    ]
    _, slow, fast = (float(bar.get("width")) for bar in ElementTree.fromstring(chart.svg(rows)).findall("{*}rect"))
    assert slow == 4 * fast


def test_results_of_another_format_are_refused(tmp_path):
    (path := tmp_path / "results.json").write_text('{"format": 2, "rows": []}')
    with pytest.raises(ValueError, match="format 1"):
        results.add(path, Row("m", "plain"))
