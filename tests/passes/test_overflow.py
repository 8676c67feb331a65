"""The output that reports int64 arithmetic beyond int32."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import QUIET, Net, Pair, assert_matches
from torch import nn

from torch2trtkit import ExportError, VerificationError, export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.spec import targets

SMALL = (torch.tensor([3, -7, 5]), torch.tensor([0.5, -1.0, 2.0]))


def arithmetic():
    def forward(m, t, x):
        return t[0] * 1000, t[1] + t[1], t[1:].cumsum(0), t[1:].sum(), (t[2] % 10) * 1000, (x * 1000).long()

    return Pair(forward)


CALLS = [  # t, x and whether anything goes beyond int32
    ([2_147_000, -(10**9), 2 * 10**9], [2e6, 0, 0], False),
    ([2_148_000, 0, 0], [0, 0, 0], True),
    ([-2_148_000, 0, 0], [0, 0, 0], True),
    ([0, 11 * 10**8, 0], [0, 0, 0], True),
    ([0, 10**9, 2 * 10**9], [0, 0, 0], True),
    ([0, 0, 0], [0, -3e6, 0], True),
]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_output_is_0_unless_a_result_is_beyond_int32(onnx_path, precision):
    export_onnx(model := arithmetic(), SMALL, onnx_path, target="8.5", precision=precision)
    session = onnxruntime.InferenceSession(onnx_path)
    for t, x, overflows in CALLS:
        (flag,) = session.run(["int32.overflow"], {"x": np.array(t), "y": np.array(x, np.float32)})
        assert bool(flag) == overflows, (t, x)
    assert_matches(load_onnx(onnx_path), model, torch.tensor([2**40, 1, 2]), SMALL[1])


@pytest.mark.parametrize(("target", "step"), [("10", lambda m, x: x * 1000), ("8.5", lambda m, x: m.embed(x * 2 + 1))])
def test_indices_and_targets_with_int64_get_no_such_output(onnx_path, target, step):
    export_onnx(Net(step, embed=nn.Embedding(9, 4)), torch.tensor([0, 3]), onnx_path, target=target)
    assert [output.name for output in onnxruntime.InferenceSession(onnx_path).get_outputs()] == ["output"]


def test_an_example_that_overflows_is_refused(onnx_path):
    with pytest.raises(VerificationError, match="beyond int32 on example"):
        export_onnx(Net(lambda m, x: x * 1000), torch.tensor([1, 10**8]), onnx_path, target="8.5")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_engine_is_right_or_raises(builder, engine_path, precision):
    export_engine(model := arithmetic(), SMALL, engine_path, precision=precision, build=QUIET)
    engine = load_engine(engine_path)
    for t, x, overflows in CALLS:
        inputs = (torch.tensor(t), torch.tensor(x, dtype=torch.float32))
        if overflows and not targets.find(builder.target).int64:
            with pytest.raises(ExportError, match="beyond int32"):
                engine(*inputs)
        else:
            assert_matches(engine, model, *inputs)
