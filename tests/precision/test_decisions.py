"""An output that is a decision may flip at a near tie, and nowhere else."""

from pathlib import Path
from unittest import mock

import numpy as np
import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from helpers import QUIET, Net, mismatched, on_weights, run_rounded, slow
from onnx_files import write
from torch import nn

from torch2trtkit import export_engine, export_onnx, load_engine, verify_engine
from torch2trtkit.artifact.vectors import ENGINE, PYTORCH, Case, load_cases
from torch2trtkit.backend import client
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.compare.outputs import compare
from torch2trtkit.spec.precisions import FP16
from torch2trtkit.verify import parts

pytestmark = pytest.mark.filterwarnings("ignore:no layer is in")
PALETTE = torch.arange(36, dtype=torch.uint8).reshape(12, 3) * 7
TABLE = torch.arange(12.0).flip(0).square()
KINDS = {
	"argmax": lambda y: y.argmax(1),
	"argmin_in_bytes": lambda y: y.argmin(1, keepdim=True).byte().permute(0, 2, 3, 1),
	"max": lambda y: y.softmax(1).max(1).indices[:, 2:, ::2],
	"of_a_vector": lambda y: torch.stack([y[0, part].sub(0.3).abs().argmin() for part in range(2)]),
	"top_k": lambda y: y.topk(3, 1).indices,
	"argsort": lambda y: y.argsort(1).flatten(1),
	"stable_sort": lambda y: y.argsort(dim=1, descending=True, stable=True)[:, :5],
	"padded_sort": lambda y: y[0, 1].flatten()[:601].argsort(stable=True),
	"gathered": lambda y: y.flip(1).gather(1, y.topk(2, 1).indices) * 2,
	"indexed": lambda y: y[0].flatten(1).flip(0)[y[0].flatten(1).argmax(0), torch.arange(24 * 32)],
	"beside_scores": lambda y: torch.cat([part.float() for part in y.max(1, keepdim=True)], 1),
	"threshold": lambda y: y.sigmoid() > 0.5,
	"float_mask": lambda y: F.pad((y < 0.2).float(), (1, 1), value=2),
	"logic": lambda y: ((y[:, 0] >= 0) & ~(y[:, 1] > y[:, 2]) | (y[:, 3] > 0.5)).byte(),
	"confident": lambda y: torch.where(y.amax(1) > 0.8, y.argmax(1), 255),
	"masked": lambda y: torch.where(y > 0.3, y, -torch.inf),
	"one_hot": lambda y: F.one_hot(y.argmax(1), 12),
	"scattered": lambda y: torch.zeros_like(y).scatter(1, y.argmax(1, keepdim=True), 1.0),
	"sign": lambda y: y.sign(),
	"bytes": lambda y: (y.sigmoid() * 255).round().byte(),
	"clamped_bytes": lambda y: (y * 100 + 128).clamp(0, 255).to(torch.uint8),
	"levels": lambda y: (y.sigmoid() * 15).round() / 15,
	"floor": lambda y: (y * 4).floor().int(),
	"truncated": lambda y: (y * 4).trunc(),
	"resized": lambda y: F.interpolate(y.argmax(1, keepdim=True).float(), scale_factor=2).long(),
	"coloured": lambda y: PALETTE[y.argmax(1)],
	"looked_up": lambda y: F.embedding(y.argmin(1), TABLE[:, None]),
}


def decide(scores):
	return {name: function(scores) for name, function in KINDS.items()}


@pytest.fixture(scope="module", params=["10.3", slow("8.5")])
def exported(request, tmp_path_factory):
	"""The scores of a model that makes every kind of decision, and the margins that its export stored."""
	torch.manual_seed(0)
	model = Net(lambda m, x: decide(m.conv(x)), conv=nn.Conv2d(3, 12, 1)).requires_grad_(False)
	x = torch.randn(1, 3, 24, 32)
	path = tmp_path_factory.mktemp("decisions") / "model.onnx"
	with mock.patch.object(parts, "_ALL_PARTS", 2**30):  # so that these many outputs are stored whole
		export_onnx(model, x, path, target=request.param)
	assert len(ir.load(path).graph.outputs) <= len(KINDS) + 1  # and the flag for an overflow
	return model.conv(x), load_cases(Path(f"{path}.npz"))[0]


def judged(case, name, actual):
	outputs = {PYTORCH: {name: case.expected[name]}, ENGINE: {name: np.asarray(actual)}}
	alone = Case(case.name, 0, {}, outputs, margins=case.margins)
	return compare([alone], (PYTORCH, ENGINE), FP16.tolerance, Criteria(FP16, FP16.tolerance))[0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_flip_passes_at_a_near_tie_and_fails_elsewhere_even_in_one_element(kind, exported):
	scores, case = exported
	noisy = (KINDS[kind](scores + (torch.rand_like(scores) - 0.5) * 6e-3).numpy() for _ in range(100))
	flipped = next((one for one in noisy if not np.allclose(one, case.expected[kind], rtol=0, atol=0.03)), None)
	assert judged(case, kind, flipped).passed
	assert not judged(case, kind, KINDS[kind](scores + torch.randn_like(scores) * 0.3)).passed

	wrong = KINDS[kind](-scores).numpy()
	actual = case.expected[kind].copy()
	with np.errstate(invalid="ignore"):
		gaps = np.nan_to_num(np.abs(wrong.astype(np.float32) - actual)).ravel()
	place = np.flatnonzero(gaps == gaps.max())[0]
	actual.flat[place] = wrong.flat[place]
	assert not judged(case, kind, actual).passed


def test_white_does_not_wrap_to_black(exported):
	case = exported[1]
	for start, end in ((255, 0), (0, 255)):
		actual = case.expected["clamped_bytes"].copy()
		actual.flat[np.flatnonzero(actual == start)[0]] = end
		assert not judged(case, "clamped_bytes", actual).passed


def test_integers_that_involve_no_rounding_stay_exact(onnx_path):
	def exact(m, x):
		counts = x.long()
		return x.argmax(1), x.abs().T > 1, x.round(), (counts / 3).floor().long(), (counts * 3).argmin(0)

	export_onnx(Net(exact), torch.randn(5, 6) * 9, onnx_path, target="10.3")
	assert not any(case.margins for case in load_cases(Path(f"{onnx_path}.npz")))


def segmenter():
	body = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 21, 3))
	return Net(lambda m, x: m.body(x).argmax(1), body=body)


@pytest.mark.parametrize(
	("change", "passes"),
	[
		(lambda weight: weight * (1 + 1e-5 * np.sign(np.sin(weight * 999))), True),
		(lambda weight: weight * (1 + 1e-2 * np.sign(np.sin(weight * 999))), False),
		(np.zeros_like, False),
	],
	ids=["noise", "a fault", "nothing but ties"],
)
def test_the_float32_graph_may_flip_only_near_ties(change, passes, plant, checked, mismatch):
	plant(on_weights(change))
	if passes:
		checks = checked(segmenter(), torch.randn(2, 3, 200, 200), "10.3").report.checks
		assert any("elements flip" in check.detail for check in checks)
	else:
		mismatch(segmenter(), torch.randn(1, 3, 32, 32), "ONNX Runtime differs from PyTorch", target="10.3")


def test_the_search_sees_an_error_that_flips_nothing(onnx_path, fp16):
	model = Net(lambda m, x: (m.fc(x) + 3000 - m.shift).argmax(1), fc=nn.Linear(8, 2), shift=torch.full((2,), 3000.0))
	with torch.no_grad():
		model.fc.bias.copy_(torch.tensor([5.0, 0]))
	fp16(model, torch.randn(16, 8), "10.3")
	x = torch.randn(16, 8) * 20
	way = model.fc.weight[0] - model.fc.weight[1]
	x -= (x @ way + 5.3)[:, None] * way / (way @ way)  # the second class now leads by 0.3
	assert run_rounded(onnx_path, x=x.detach()).tolist() == [1] * 16


def spoil_one_element(monkeypatch):
	run = client.run

	def spoiled(*args):
		runs = run(*args)
		for array in runs[0].values():
			array.flat[0] = (array.flat[0] + 1) % 21
		return runs

	monkeypatch.setattr(client, "run", spoiled)


def test_an_engine_stays_in_fp16_and_is_judged_again_from_its_vectors(engine_path, monkeypatch, stand_in):
	export = export_engine(segmenter(), torch.randn(1, 3, 96, 96), engine_path, precision="fp16", build=QUIET)
	assert export.status == "verified" and export.report.layers == {"fp16": 2}
	assert any("elements flip" in check.detail for check in verify_engine(engine_path).report.checks[-2:])
	spoil_one_element(monkeypatch)
	with mismatched(r"engine differs from PyTorch(?s:.*)at \[0, 0, 0\]"):
		verify_engine(engine_path)


def test_a_files_decisions_are_judged_alike(onnx_path, engine_path, monkeypatch, stand_in, build_file):
	graph = """(float[4000, 6] x) => (int64[4000] y, float[4000, 21] z) {
        p = MatMul(x, w) y = ArgMax<axis=1, keepdims=0>(p) z = OneHot(y, depth, values)
    }"""
	path = write(onnx_path, graph, w=(6, 21), depth=np.int64(21), values=np.float32([0, 1]))
	export = build_file(path, precision="fp16")
	assert export.status == "verified" and export.report.layers == {"fp16": 1}
	assert {check.output for check in export.report.checks if "elements flip" in check.detail} == {"y", "z"}
	spoil_one_element(monkeypatch)
	with mismatched(r"(?s)y on example.*z on example"):
		verify_engine(engine_path)


@pytest.mark.gpu
def test_an_argmax_segmenter_is_verified_in_fp16(engine_path):
	model = segmenter()
	x = torch.randn(1, 3, 128, 128)
	export = export_engine(model, x, engine_path, precision="fp16", build=QUIET)
	assert export.status == "verified" and export.report.layers == {"fp16": 2}
	assert verify_engine(engine_path).status == "verified"
	assert (load_engine(engine_path)(x).cpu() == model(x)).float().mean() > 0.99
