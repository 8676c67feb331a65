"""Each repair of a file from another exporter. The expected results come from torch or ONNX Runtime."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import small_models
import torch
from helpers import BATCH, QUIET, Net, assert_matches, mlp, nodes, refused, slow
from onnx_files import dense, edit, write
from onnxruntime import InferenceSession
from stand_in import StandIn
from torch.nn import functional as F

from torch2trtkit import build_engine, export_onnx, load_onnx

ROWS = "(float[n, 6] x) => (float[n, 6] y)"
IMAGES = "(float[n, 4, 3, 5] x) => (float[n, 4, h, w] y)"
W = torch.linspace(-1, 1, 24).reshape(6, 4)
SCALES = np.array([1, 1, 1.7, 2], np.float32)
GRID = torch.linspace(-1, 1, 24).reshape(1, 3, 4, 2)
GAIN = torch.arange(1.0, 5)


def nearest(x):
	return F.interpolate(x, scale_factor=(1.7, 2))


def repair(line, graph, meaning, opset=13, **weights):
	"""`line` is what the report must say."""
	return line, graph, meaning, opset, weights


REPAIRS = {
	"gelu": repair("opset 20", ROWS + "{ y = Gelu(x) }", F.gelu, 20),
	"group norm": repair(
		"opset 21",
		IMAGES + "{ y = GroupNormalization<num_groups=2>(x, g, g) }",
		lambda x: F.group_norm(x, 2, GAIN, GAIN),
		21,
		g=GAIN,
	),
	"grid sample": repair(
		"opset 20",
		IMAGES
		+ '{ s = Shape<end=1>(x) t = Concat<axis=0>(s, ones) e = Expand(g, t) y = GridSample<mode="linear">(x, e) }',
		lambda x: F.grid_sample(x, GRID.expand(len(x), -1, -1, -1), align_corners=False),
		20,
		g=GRID,
		ones=[1, 1, 1],
	),
	"scatters": repair(
		"opset 20",
		ROWS + """{ t = Transpose(x) u = Gather(t, a) s = ScatterND<reduction="max">(t, b, u) y = Transpose(s) }""",
		lambda x: torch.cat([x[:, :5], x[:, [0, 1, 5]].amax(1, True)], 1),
		20,
		a=[0, 1],
		b=[[5], [-1]],
	),
	"a bias's name": repair(
		"opset 20",
		IMAGES + "{ c = Conv(x, k) n = BatchNormalization(c, g, g, g, g) y = Mul(n, k_bias) }",
		lambda x: F.batch_norm(x, GAIN, GAIN, GAIN, GAIN) * 3,
		20,
		g=GAIN,
		k=torch.eye(4)[..., None, None],
		k_bias=torch.tensor(3.0),
	),
	"attention": repair(
		"opset 23", IMAGES + "{ y = Attention(x, x, x) }", lambda x: F.scaled_dot_product_attention(x, x, x), 23
	),
	"batch norm in training": repair(
		"opset 15",
		IMAGES + "{ c = Conv<group=4>(x, k) y, m, v = BatchNormalization<training_mode=1>(c, g, g, r, r) }",
		lambda x: F.batch_norm(x, None, None, GAIN, GAIN, training=True),
		15,
		g=GAIN,
		k=torch.ones(4, 1, 1, 1),
		r=GAIN,
	),
	"upsample": repair("opset 9", IMAGES + "{ y = Upsample(x, s) }", nearest, 9, s=SCALES),
	"old resize": repair("opset 10", IMAGES + "{ y = Resize(x, s) }", nearest, 10, s=SCALES),
	"old softmax": repair("opset 11", IMAGES + "{ y = Softmax(x) }", lambda x: x.flatten(1).softmax(1).view_as(x), 11),
	"late upsample": repair("Upsample", IMAGES + "{ y = Upsample(x, s) }", nearest, 11, s=SCALES),
	"clip": repair("of Clip", ROWS + "{ y = Clip<min=0.2, max=0.5>(x) }", lambda x: x.clamp(0.2, 0.5), 11),
	"early axes": repair(
		"axes of ReduceMean",
		"(float[n, 6] x) => (float[n, 1] y) { y = ReduceMean(x, a) }",
		lambda x: x.mean(1, keepdim=True),
		a=[1],
	),
	"double": repair(
		"DOUBLE", ROWS + "{ d = Cast<to=11>(x) m = Mul(d, k) y = Cast<to=1>(m) }", lambda x: x * 0.3, k=0.3
	),
	"casts": repair("casts", ROWS + "{ c = Cast<to=1>(x) y = Relu(c) }", F.relu),
	"weights as inputs": repair(
		"listed as inputs",
		"(float[n, 6] x, float[6, 4] w) => (float[n, 4] y) { y = MatMul(x, w) }",
		lambda x: x @ W,
		w=W,
	),
	"minus one": repair("-1", "(float[-1, 6] x) => (float[-1, 6] y) { y = Relu(x) }", F.relu),
	"question mark": repair('"?"', '(float["?", 6] x) => (float["?", 6] y) { y = Relu(x) }', F.relu),
	"stale": repair("contradicts", ROWS + "<float[1, 6] t> { t = Neg(x) y = Relu(t) }", lambda x: (-x).relu()),
	"baked": repair(
		"was baked",
		"(float[1, 2, 3] x) => (float[1, 4] y) { r = Reshape(x, s) y = MatMul(r, w) }",
		lambda x: x.flatten(1) @ W,
		s=[1, -1],
		w=W,
	),
	"baked under a dynamic input": repair(
		"was baked",
		"(float[n, 2, 3] x) => (float[n, 4] y) { r = Reshape(x, s) y = MatMul(r, w) }",
		lambda x: x.flatten(1) @ W,
		s=[1, 6],
		w=W,
	),
	"baked at two, folded into rows": repair(
		"size 2 was baked",
		"(float[2, 3, 6] x) => (float[2, 3, 4] y) { r = Reshape(x, s) m = MatMul(r, w) y = Reshape(m, t) }",
		lambda x: x @ W,
		s=[6, 6],
		t=[2, 3, 4],
		w=W,
	),
	"baked class token": repair(
		"was baked",
		"(float[1, 2, 4] x) => (float[1, 3, 4] y) { y = Concat<axis=1>(c, x) }",
		lambda x: torch.cat([GAIN.expand(len(x), 1, 4), x], 1),
		c=GAIN[None, None],
	),
}


@pytest.mark.builds
@pytest.mark.parametrize("name", REPAIRS)
def test_repair(name, onnx_path, engine_path, best_status, build_file):
	line, graph, meaning, opset, weights = REPAIRS[name]
	before = write(onnx_path, graph, opset, 11 if opset > 18 else 6, **weights).read_bytes()
	export = build_file(onnx_path, dynamic_axes=BATCH)
	assert export.status == best_status and onnx_path.read_bytes() == before
	assert any(line in text for text in export.report.repairs), export.report.repairs
	item = ir.load(onnx_path).graph.inputs[0].shape[1:]
	for batch in (1, 5):
		assert_matches(engine_path, meaning, torch.randn(batch, *item))


@pytest.mark.builds
@pytest.mark.parametrize(
	"body",
	[
		"s = Shape<end=1>(x) d = Add(s, less) y = Abs(d)",
		"s = Shape(x) r = Reshape(s, square) y = Gather<axis=0>(r, one)",
		"y = ReduceMean<keepdims=0>(x, a)",
		"y = Slice(x, one, a, a)",
		"p = Conv(x, o) y = DeformConv(x, k, p)",
		slow("r = Round(x) u, y = Unique<sorted=0>(r)"),
	],
)
def test_a_node_that_tensorrt_lacks_or_onnxscript_folds_wrongly(body, onnx_path, build_file):
	graph = f"(float[n, 2, 5, 4] x, int64[1] a) => (float[] z) {{ {body} z = Cast<to=1>(y) }}"
	write(onnx_path, graph, 19, k=(2, 2, 2, 2), o=(8, 2, 2, 2), one=[1], less=[-6], square=[2, 2])
	export = build_file(onnx_path, samples=[(torch.randn(n, 2, 5, 4), [2]) for n in (4, 2)])
	x, a = torch.randn(3, 2, 5, 4), torch.tensor([-1])
	(expected,) = InferenceSession(onnx_path).run(None, {"x": x.numpy(), "a": a.numpy()})
	np.testing.assert_allclose(load_onnx(export.onnx_path)(x, a), expected, atol=1e-4)


@pytest.mark.parametrize(
	("graph", "axes", "message"),
	[
		(ROWS + "{ y = Relu(x) }", None, "--minShapes=x:1x6 --optShapes=x:4x6 --maxShapes=x:8x6"),
		(ROWS + "{ y = Relu(x) }", {"input": {0: (1, 2, 3)}}, "(?s)input.*x"),
		(ROWS + "{ y = Relu(x) }", {"x": {0: (1, 2, 3), 1: (6, 6, 9)}}, "is fixed at 6"),
		(ROWS + "{ y = Relu(x) }", {"x": {0: (1, 2, 10**8)}}, "over the limit"),
		(
			"(float[n, 6] x) => (float[n, n] y) { t = Transpose(x) y = MatMul(x, t) }",
			{"x": {0: (1, 2, 10**6)}},
			"over the limit",
		),
		(ROWS + "{ y = Mystery(x) }", BATCH, "not standard ONNX"),
		(ROWS + "{ y = Relu<slope=0.1>(x) }", BATCH, "slope"),
		("(float[1, 6] x) => (float[1, 6] y) { y = Softmax<axis=0>(x) }", BATCH, "Softmax works across the rows"),
	],
)
def test_refusals(graph, axes, message, onnx_path, stand_in, build_file):
	with refused(message):
		build_file(write(onnx_path, graph), dynamic_axes=axes)
	assert list(onnx_path.parent.iterdir()) == [onnx_path]


def test_samples_give_the_range_and_calibrate(onnx_path, stand_in, build_file):
	with refused("real"):
		build_file(dense(onnx_path), dynamic_axes=BATCH, precision="int8")
	samples = [{"x": np.random.default_rng(size).normal(size=(size, 6))} for size in (20, 40)]
	export = build_file(onnx_path, samples=samples, precision="int8")
	assert export.status == "verified" and "20..40" in export.report.shapes[0]
	assert nodes(export.onnx_path, "QuantizeLinear")


def test_an_export_keeps_its_call_its_shapes_and_its_reference(onnx_path, engine_path, stand_in, build_file):
	model = Net(lambda m, x: {"scores": (m.body(x), None)}, body=mlp())
	x = torch.randn(2, 6)
	export_onnx(model, x, onnx_path, dynamic_axes=BATCH, target="10.3")
	for precision in (None, "fp16"):
		export = build_file(onnx_path, precision=precision)
		assert export.status == "verified" and any("PyTorch" in check.pair for check in export.report.checks)
		assert_matches(engine_path, model, x, tolerance=1e-2)
	with refused("export the model again"):
		build_file(onnx_path, dynamic_axes={"x": {0: (1, 4, 9)}})


def test_a_file_with_a_plugin_is_never_called_verified(onnx_path, stand_in, build_file):
	write(onnx_path, ROWS + "{ y = Scale_TRT(x) }")
	export = build_file(onnx_path, dynamic_axes=BATCH)
	assert export.status == "built" and "NOTHING WAS VERIFIED" in str(export)
	with refused("no reference"):
		build_file(onnx_path, dynamic_axes=BATCH, precision="fp16")


def external(path, location="weights.bin"):
	def move(model):
		(tensor,) = model.graph.initializer
		(path.parent / "weights.bin").write_bytes(tensor.raw_data)
		onnx.external_data_helper.set_external_data(tensor, location)
		tensor.ClearField("raw_data")

	return edit(path, move)


def linked_outside(path):
	weights = external(path).with_name("weights.bin")
	weights.symlink_to(weights.rename(path.parents[1] / "weights.bin"))


@pytest.mark.parametrize(
	("spoil", "message"),
	[
		(lambda path: path.unlink(), "there is no file"),
		(lambda path: path.write_bytes(b""), "is empty"),
		(lambda path: path.write_bytes(path.read_bytes()[:60]), "cut short"),
		(lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
		(lambda path: torch.save(mlp().state_dict(), path), "PyTorch checkpoint"),
		(lambda path: external(path, "gone.bin"), "which is missing"),
		(lambda path: external(path).with_name("weights.bin").write_bytes(b"1234"), "cut short"),
		(lambda path: external(path, "../weights.bin"), "outside its folder"),
		(lambda path: external(path, str(path.parents[1] / "weights.bin")), "outside its folder"),
		(linked_outside, "outside its folder"),
	],
)
def test_bad_files(spoil, message, tmp_path, engine_path, build_file):
	(tmp_path / "model").mkdir()
	spoil(path := dense(tmp_path / "model" / "model.onnx"))
	engine_path.write_text("previous")
	with refused(message) as caught:
		build_file(path, dynamic_axes=BATCH)
	assert "\n" not in caught.value.what and engine_path.read_text() == "previous"


def test_external_data_is_read_and_never_replaced(onnx_path, stand_in, build_file):
	assert build_file(external(dense(onnx_path)), dynamic_axes=BATCH).status == "verified"
	for path in (onnx_path, onnx_path.with_suffix(""), onnx_path.with_name("weights.bin")):
		with refused("would replace"):
			build_engine(onnx_path, path, dynamic_axes=BATCH, build=QUIET)


@pytest.mark.parametrize(
	("precision", "tolerance", "rebuilt"), [("fp16", 5e-3, 5e-3), ("bf16", 2e-2, 2e-2), ("fp32", None, 5e-3)]
)
def test_a_users_tolerance_is_kept_and_a_default_follows_tf32(
	precision, tolerance, rebuilt, monkeypatch, onnx_path, build_file
):
	export_onnx(mlp(), torch.randn(4, 6), onnx_path, target="10.3", precision=precision, tolerance=tolerance)
	StandIn(monkeypatch)
	assert build_file(onnx_path).report.tolerance == rebuilt


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cnn", "vit", "attention", "lstm", "bert"])
def test_a_file_traced_at_a_batch_of_one(name, onnx_path, engine_path, stand_in, build_file):
	model, args = getattr(small_models, name)()
	names = [f"input{number}" for number in range(len(args))]
	torch.onnx.export(model, tuple(arg[:1] for arg in args), onnx_path, dynamo=False, input_names=names)
	build_file(onnx_path, dynamic_axes={name: {0: (1, 2, 4)} for name in names})
	assert_matches(engine_path, model.eval(), *args)  # BERT's two rows have different masks


@pytest.mark.parametrize(
	("graph", "weights", "message"),
	[
		(
			"(float[n, 6] x) => (float[n, 6] y) { r = Reshape(x, s) m = ReduceMin(r) c = Min(m, k) y = Sub(r, c) }",
			{"s": [1, 6], "k": np.float32(-100)},
			"the ReduceMin of 'm'",
		),
		(
			"(float[1, 6] x) => (float[1, 6] y) { n = Size(x) c = Greater(n, k) d = Neg(x) y = Where(c, d, x) }",
			{"k": 40},
			"the Where of 'y': Where depends on the size of the batch",
		),
		(
			"(float[2, 6] x) => (float[2, 7] y) { y = Concat<axis=1>(c, x) }",
			{"c": (2, 1)},
			"the Concat of 'y'.*c may differ from one row",
		),
	],
	ids=["under a dynamic input", "size", "a token for each place"],
)
def test_rows_that_may_mix_are_refused_by_node(graph, weights, message, onnx_path, stand_in, build_file):
	with refused(message):
		build_file(write(onnx_path, graph, **weights), dynamic_axes=BATCH)


def test_a_token_that_is_the_same_for_each_row(onnx_path, engine_path, stand_in, build_file):
	graph = "(float[2, 6] x) => (float[2, 8] y) { y = Concat<axis=1>(c, x) }"
	build_file(write(onnx_path, graph, c=np.float32([[1, 2], [1, 2]])), dynamic_axes=BATCH)
	x = torch.randn(5, 6)
	assert torch.equal(load_onnx(engine_path)(x), torch.cat([torch.tensor([[1.0, 2]] * 5), x], 1))


def test_each_row_indexes_its_own_part(onnx_path, engine_path, stand_in, build_file):
	graph = "(float[1, 6] x) => (float[1, 1] y) { f = Reshape(x, s) i = ArgMin<axis=1>(x) y = Gather(f, i) }"
	build_file(write(onnx_path, graph, s=[-1]), dynamic_axes=BATCH)
	assert_matches(engine_path, lambda x: x.amin(1, keepdim=True), torch.randn(5, 6))
