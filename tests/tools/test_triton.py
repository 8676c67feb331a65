"""Model repositories, read back with Triton's own schema."""

import importlib.metadata
import runpy

import pytest
import small_models
import torch
from google.protobuf import text_format
from helpers import BATCH, DATA, QUIET, Net, mlp, snapshot
from onnx_files import dense, edit

from torch2trtkit import export_engine, export_onnx
from torch2trtkit.artifact.manifest import find_export
from torch2trtkit.cli import main
from torch2trtkit.tools.batching import batch_limit

X = torch.randn(2, 6)
ANY_ROWS = [[-1, 6], [-1, 6]]


@pytest.fixture(scope="module")
def schema():
	"""By its path: the package around it needs gRPC."""
	path = importlib.metadata.distribution("tritonclient").locate_file("tritonclient/grpc/model_config_pb2.py")
	return runpy.run_path(str(path))


@pytest.fixture
def served(schema, tmp_path, stand_in):
	def config(path):
		assert main(["triton", str(path), str(tmp_path / "models")]) == 0
		return text_format.Parse((tmp_path / "models/model/config.pbtxt").read_text(), schema["ModelConfig"]())

	return config


def test_batches_and_profiles(served, schema, export_mlp, engine_path, tmp_path):
	export_mlp(dynamic_axes=[BATCH, {"x": {0: (9, 16, 32)}}], build=QUIET)
	config = served(engine_path)
	assert (config.name, config.platform, config.max_batch_size) == ("model", "tensorrt_plan", 32)
	tensors = [(tensor.name, tensor.data_type, tensor.dims) for tensor in (*config.input, *config.output)]
	assert tensors == [("x", schema["TYPE_FP32"], [6]), ("output", schema["TYPE_FP32"], [3])]
	assert config.instance_group[0].profile == ["0", "1"] and config.HasField("dynamic_batching")
	assert (tmp_path / "models/model/1/model.plan").read_bytes() == engine_path.read_bytes()


@pytest.mark.parametrize(
	("function", "axes", "dims"),
	[
		(lambda m, x: x * 2, None, [[2, 6], [2, 6]]),
		(lambda m, x: x * 2, {"x": {0: (2, 4, 8)}}, ANY_ROWS),
		(lambda m, x: x.T * 2, BATCH, [[-1, 6], [6, -1]]),
		(lambda m, x: x - x.mean(0), BATCH, ANY_ROWS),
		(lambda m, x: torch.where(x.max() > 99, x / 255, x), BATCH, ANY_ROWS),
		(lambda m, x: x + (x > 99).cumsum(0), BATCH, ANY_ROWS),
		(lambda m, x: x * (x.shape[0] // 7 + 1), BATCH, ANY_ROWS),
		(lambda m, x: x * (torch.arange(x.shape[0]) != 5)[:, None], BATCH, ANY_ROWS),
	],
	ids=["static", "no batch of one", "batch moves", "items mix", "rare maximum", "rare sum", "size", "place"],
)
def test_requests_that_must_not_be_joined(function, axes, dims, served, engine_path):
	export_engine(Net(function), X, engine_path, dynamic_axes=axes, build=QUIET)
	config = served(engine_path)
	assert config.max_batch_size == 0 and not config.HasField("dynamic_batching")
	assert [config.input[0].dims, config.output[0].dims] == dims


def test_the_note_names_the_operator_and_its_line(onnx_path):
	export_onnx(Net(lambda m, x: x.softmax(0)), X, onnx_path, dynamic_axes=BATCH)
	limit, reason = batch_limit(*find_export(onnx_path), [])
	assert limit == 0 and "Softmax works across the rows" in reason and "test_triton.py:" in reason


ROWS = {"x": {0: (1, 2, 4)}}
SEQUENCES = {"x": {0: (1, 2, 4), 1: (2, 5, 9)}}
IMAGES = {"x": {0: (1, 2, 4), 2: (12, 16, 24), 3: (12, 16, 24)}}


@pytest.mark.parametrize(
	("name", "axes", "options"),
	[
		("cnn", IMAGES, {"precision": "int8", "samples": list(torch.linspace(-2, 2, 6144).view(4, 2, 3, 16, 16))}),
		("vit", ROWS, {"precision": "fp16"}),
		("bert", small_models.TOKENS, {}),
		("attention", SEQUENCES, {"target": "7"}),
		("lstm", SEQUENCES, {}),
		("yolo", IMAGES, {}),
		("yolo", ROWS, {"target": "8.6"}),
	],
)
def test_ordinary_models_are_batched(name, axes, options, onnx_path):
	export_onnx(*getattr(small_models, name)(), onnx_path, dynamic_axes=axes, **{"target": "rtx"} | options)
	assert batch_limit(*find_export(onnx_path), []) == (4, None)


def test_an_export_of_an_older_format_is_judged_by_its_graph():
	limit, reason = batch_limit(*find_export(DATA / "format2" / "model.onnx"), [])
	assert limit > 1 and reason is None


def test_one_number_for_each_item(served, schema, onnx_path):
	export_onnx(Net(lambda m, x: x.argmax(1)), X, onnx_path, dynamic_axes=BATCH)
	config = served(onnx_path)
	(output,) = config.output
	assert (config.platform, output.data_type, output.dims) == ("onnxruntime_onnx", schema["TYPE_INT64"], [1])
	assert output.HasField("reshape") and not output.reshape.shape


def test_names_stay_text(served, onnx_path, engine_path, build_file):
	name = 'y" }\nbackend: "python\\ é'

	def rename(model):
		model.graph.output[0].name = model.graph.node[0].output[0] = name

	build_file(edit(dense(onnx_path), rename), dynamic_axes=BATCH)
	config = served(engine_path)
	assert (config.output[0].name, config.backend) == (name, "")


def test_nothing_is_replaced(served, onnx_path, tmp_path):
	export_onnx(mlp(), X, onnx_path)
	served(onnx_path)
	command = ["triton", str(onnx_path), str(tmp_path / "models")]
	model = tmp_path / "models/model"
	assert [main(command), main([*command, "--name=../up"]), main([*command, "--version=2"])] == [2, 2, 0]
	before = snapshot(model)
	export_onnx(mlp(), X, onnx_path, dynamic_axes=BATCH)
	assert main([*command, "--version=3"]) == 2
	assert snapshot(model) == before and set(before) == {"1", "2", "config.pbtxt"}


def test_state_is_kept_by_the_server(served, engine_path, tmp_path):
	def forward(m, x):
		return x * m.gain.mul_(0.5) + m.total.add_(x.sum(0))

	model = Net(forward, gain=torch.full((1,), 3.0), total=torch.zeros(6))
	export_engine(model, X, engine_path, dynamic_axes=BATCH, build=QUIET)
	config = served(engine_path)
	assert [tensor.name for tensor in (*config.input, *config.output)] == ["x", "output"]
	assert config.max_batch_size == 0 and not config.HasField("dynamic_batching")
	gain, total = config.sequence_batching.state
	assert (total.input_name, total.output_name, total.dims) == ("state.total", "state.total.next", [6])
	stored = tmp_path / "models/model/initial_state" / gain.initial_state[0].data_file
	assert total.initial_state[0].zero_data and stored.read_bytes() == model.gain.numpy().tobytes()


def test_state_with_no_axes_is_refused_by_name(onnx_path, tmp_path, capsys):
	export_onnx(Net(lambda m, x: x * m.step.add_(1), step=torch.zeros(())), X, onnx_path)
	assert main(["triton", str(onnx_path), str(tmp_path / "models")]) != 0
	assert "state.step has no axes" in capsys.readouterr().err
