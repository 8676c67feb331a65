"""The rounds of NMS that an export gives to a detector's proposals."""

import pytest
import torch
from detectors import assert_same_results, picture, tiny
from torch2trtkit.modules.detection.detectors import Detector

from torch2trtkit import ExportError, export_onnx, load_onnx, proposal_rounds
from torch2trtkit.files import Files
from torch2trtkit.modules import swap_modules
from torch2trtkit.verify.vectors import load_cases

IMAGES = [picture(96, 128), picture(96, 128, 2)]


@pytest.fixture
def model():
    torch.manual_seed(0)
    return tiny(rpn_nms_thresh=0.3)


def export(model, path):
    return export_onnx(model, (IMAGES,), path, target="10").report


def needed(path):
    return proposal_rounds.rounds_needed(load_cases(Files(path, has_engine=False).vectors), 0.3)


def test_the_count_is_the_fewest_that_pass_and_a_limit_of_the_user_is_kept(model, onnx_path):
    assert export(model, onnx_path).detector.max_proposal_rounds == 40
    model.max_proposal_rounds = fewest = needed(onnx_path)
    assert export(model, onnx_path).detector.max_proposal_rounds == fewest > 2
    model.max_proposal_rounds = fewest - 1
    with pytest.raises(ExportError, match=r"set model\.max_proposal_rounds higher"):
        export(model, onnx_path)


@pytest.mark.parametrize("wrap", [lambda model: model, swap_modules], ids=["stock", "swapped"])
def test_a_default_that_is_too_low_is_raised(wrap, model, onnx_path, monkeypatch):
    monkeypatch.setattr(Detector, "max_proposal_rounds", 1)
    report = export(given := wrap(model), onnx_path)
    assert (report.detector.max_proposal_rounds, report.detector.max_rounds) == (2 * needed(onnx_path), 16)
    assert any(f"needs {needed(onnx_path)} rounds" in note for note in report.notes)
    assert assert_same_results(load_onnx(onnx_path), model, IMAGES) > 0
    assert "max_proposal_rounds" not in vars(given)


def test_it_is_raised_only_so_far(model, onnx_path, monkeypatch):
    monkeypatch.setattr(Detector, "max_proposal_rounds", 1)
    monkeypatch.setattr(proposal_rounds, "_MOST", 2)
    with pytest.raises(ExportError, match="a chain of over 2 overlapping boxes"):
        export(model, onnx_path)
