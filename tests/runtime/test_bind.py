"""The call that reads the user's buffers in place. Each test runs on ONNX Runtime, and with a GPU on the engine too."""

import pytest
import torch
from helpers import BATCH, QUIET, Net, Pair, mlp

from torch2trtkit import ExportError, export_engine, export_onnx, load_engine, load_onnx


def forward(m, x, y):
	return {"scores": m.body(x), "next": y + 1}


def inputs(size, device="cpu"):
	return torch.randn(size, 6, device=device), torch.randint(9, (size,), device=device)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def loaded(request, tmp_path_factory):
	model = Pair(forward, body=mlp())
	device = request.param
	export, load = (export_engine, load_engine) if device == "cuda" else (export_onnx, load_onnx)
	export(model, inputs(1), path := tmp_path_factory.mktemp("bound") / "model", samples=[inputs(6)])
	return model.to(device), load(path), device


def test_a_call_sees_new_values_and_fills_the_same_outputs(loaded):
	model, module, device = loaded
	x, y = inputs(3, device)
	with torch.inference_mode():
		call = module.bind(x, y=y)
		first = call()
	for _ in range(3):
		x.normal_(), y.random_(9)
		result = call()
		torch.testing.assert_close(result, model(x, y), rtol=5e-3, atol=5e-3)
		assert all(result[key] is first[key] for key in first)


def test_bindings_and_ordinary_calls_leave_each_other_alone(loaded):
	model, module, device = loaded
	given = [inputs(size, device) for size in (2, 5, 2)]
	calls = [module.bind(*args) for args in given]
	for _ in range(3):
		results = [call() for call in calls]
		module(*inputs(2, device))
		torch.testing.assert_close(results, [model(*args) for args in given], rtol=5e-3, atol=5e-3)


def test_wrong_inputs_are_refused_when_they_are_bound(loaded):
	_, module, device = loaded
	with pytest.raises(ExportError, match="axis 0 of x is 7"):
		module.bind(*inputs(7, device))
	with pytest.raises(ExportError, match=r"y is torch\.float32"):
		module.bind(*(tensor.float() for tensor in inputs(2, device)))


@pytest.mark.gpu
@pytest.mark.parametrize("loaded", ["cuda"], indirect=True)
def test_a_tensor_that_cannot_be_read_in_place_is_refused(loaded):
	x, y = inputs(3, "cuda")
	for bad, fault in ((x.cpu(), "on cpu"), (x.T.contiguous().T, "not contiguous"), (x.repeat(2, 1)[3:], "256 bytes")):
		with pytest.raises(ExportError, match=f"x .*{fault}"):
			loaded[1].bind(bad, y)


@pytest.mark.gpu
@pytest.mark.parametrize("loaded", ["cuda"], indirect=True)
def test_a_call_waits_for_the_current_stream(loaded):
	model, engine, _ = loaded
	call = engine.bind(*(args := inputs(3, "cuda")))
	for stream in [torch.cuda.Stream(), torch.cuda.default_stream()] * 2:
		torch.cuda.synchronize()
		with torch.cuda.stream(stream):
			torch.cuda._sleep(20_000_000)
			args[0].normal_()
			torch.testing.assert_close(call(), model(*args), rtol=5e-3, atol=5e-3)


@pytest.mark.gpu
def test_an_output_whose_size_depends_on_the_data_is_refused(builder, engine_path):
	if builder.rtx:
		pytest.skip("TensorRT-RTX has no NonZero")
	export_engine(Net(lambda m, x: x[x[:, 0] > 0]), torch.randn(8, 3), engine_path, dynamic_axes=BATCH, build=QUIET)
	with pytest.raises(ExportError, match="depends on the data"):
		load_engine(engine_path).bind(torch.randn(4, 3, device="cuda"))
