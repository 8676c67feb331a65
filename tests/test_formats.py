"""Exports stored by earlier releases still open whole."""

from pathlib import Path

import pytest
import torch

from torch2trtkit import load_onnx
from torch2trtkit.files import Files
from torch2trtkit.manifest import Manifest
from torch2trtkit.verify.vectors import load_cases


@pytest.mark.parametrize("folder", sorted(Path(__file__).with_name("data").glob("format*")), ids=lambda path: path.name)
def test_a_stored_export(folder):
    files = Files(folder / "model.engine", has_engine=True)
    manifest = Manifest.read(files)
    manifest.check(files, "onnx", "weights", "vectors")
    assert (manifest.status, manifest.built_with.package, manifest.report.tolerance) == ("built", "tensorrt_rtx", 0.01)
    assert manifest.space.summary() == ["batch.a [2..8 by 2, 3], batch.b [2..8 by 2, 3]"]
    assert manifest.report.checks and not manifest.report.failures

    loaded, cases = load_onnx(files.onnx), load_cases(files.vectors)
    assert [case.name for case in cases] == ["example", "min", "opt", "max", "between"]
    for case in cases:
        a, b = (torch.from_numpy(case.inputs[name]) for name in ("batch.a", "batch.b"))
        result = loaded({"a": a, "b": b}, gain=2.0)
        assert torch.equal(torch.from_numpy(case.outputs["PyTorch"]["sum"]), (a + b) * 2)
        torch.testing.assert_close(result["sum"], (a + b) * 2, rtol=1e-2, atol=1e-2)
        assert result["more"] == (None, len(a))
