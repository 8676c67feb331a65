"""What a build keeps of the export that its ONNX file is from."""

import pytest
import torch
from helpers import QUIET, mlp
from stand_in import StandIn

from torch2trtkit import build_engine, export_onnx


@pytest.mark.parametrize(
	("precision", "tolerance", "rebuilt"), [("fp16", 5e-3, 5e-3), ("bf16", 2e-2, 2e-2), ("fp32", None, 5e-3)]
)
def test_a_users_tolerance_is_kept_and_a_default_follows_tf32(
	precision, tolerance, rebuilt, monkeypatch, onnx_path, engine_path
):
	export_onnx(mlp(), torch.randn(4, 6), onnx_path, target="10.3", precision=precision, tolerance=tolerance)
	StandIn(monkeypatch)
	assert build_engine(onnx_path, engine_path, build=QUIET).report.tolerance == rebuilt
