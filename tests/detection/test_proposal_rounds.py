"""The rounds of NMS that an export gives to a detector's proposals."""

import pytest
import torch
from detectors import assert_same_results, picture, tiny
from helpers import QUIET
from torch2trtkit.modules.detection.detectors import Detector
from torchvision.models.detection.anchor_utils import AnchorGenerator

from torch2trtkit import ExportError, export_engine, export_onnx, load_onnx
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.vectors import load_cases
from torch2trtkit.detection import proposal_rounds
from torch2trtkit.modules import swap_modules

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
    assert export(model, onnx_path).detector.max_proposal_rounds == 64
    model.max_proposal_rounds = fewest = needed(onnx_path)
    assert export(model, onnx_path).detector.max_proposal_rounds == fewest > 2
    model.max_proposal_rounds = fewest - 1
    assert export(model, onnx_path).detector.max_proposal_rounds == fewest - 1
    cases = load_cases(Files(onnx_path, has_engine=False).vectors)
    with pytest.raises(ExportError, match=r"set model\.max_proposal_rounds higher"):
        list(load_onnx(onnx_path, on_limit="raise").map(torch.tensor(case.inputs["images"]) for case in cases))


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
    assert export(model, onnx_path).detector.max_proposal_rounds == 2


@torch.no_grad()
def test_the_slow_path_finishes_a_long_chain_that_no_test_input_has(onnx_path):
    """On a smooth background each anchor of a row can suppress the next."""
    torch.manual_seed(0)
    anchors = AnchorGenerator(((40,), (8,)), ((1,),) * 2)
    counts = {"rpn_pre_nms_top_n_test": 88, "rpn_post_nms_top_n_test": 42}  # which leave out the dark rows' ties
    model = tiny(min_size=32, max_size=704, rpn_anchor_generator=anchors, box_nms_thresh=0.9, **counts)
    for module in (*model.backbone.modules(), *model.rpn.head.modules()):
        if isinstance(module, torch.nn.Conv2d):  # an anchor stays as it is, and scores by its own pixels
            middle = module.kernel_size[0] // 2
            module.weight.zero_()[..., middle, middle] = (module is not model.rpn.head.bbox_pred) / module.in_channels
            module.bias.zero_()
    noise, ramp = torch.zeros(2, 3, 32, 704)
    noise[:, 8:16] = 0.5 + torch.rand(3, 8, 704) / 2
    ramp[:, 8:16] = torch.linspace(0.5, 1, 704)

    report = export_onnx(model, ([noise],), onnx_path, target="10").report
    assert not any("rounds" in note for note in report.notes)
    assert assert_same_results(load_onnx(onnx_path), model, [ramp]) > 0
    with pytest.raises(ExportError, match="a chain of over 64 overlapping boxes"):
        load_onnx(onnx_path, on_limit="raise")([ramp])


@pytest.mark.slow
@pytest.mark.builds
def test_a_batch_with_a_thousand_candidates_a_level(engine_path):
    model = tiny(rpn_pre_nms_top_n_test=1000, rpn_nms_thresh=0.3)
    axes = {"images": {0: (1, 2, 3)}}
    export_engine(model, (IMAGES,), engine_path, dynamic_axes=axes, precision="fp16", build=QUIET)
    assert len(load_onnx(engine_path, on_limit="raise")(IMAGES)[1]["boxes"]) == len(model(IMAGES)[1]["boxes"])
