"""Every rewrite agrees with PyTorch on nothing, one element, ties, negatives and inf, and on NaN that is tested for."""

import itertools
from functools import partial

import pytest
import torch
from families.edges import EDGES
from helpers import QUIET, operators
from torch.onnx._internal.exporter import _core
from torch.utils._pytree import tree_flatten_with_path, tree_leaves

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.operators.calls import mode
from torch2trtkit.operators.rewrites import COMPLEX_RULES, RULES
from torch2trtkit.operators.translations import TRANSLATIONS
from torch2trtkit.spec import targets

pytestmark = pytest.mark.filterwarnings("ignore:.*(in beta|prototype stage|degrees of freedom|no layer is in)")
CALLS = 12
"""For each kind of value."""


def exported(family, export, path, **options):
	ends = () if family.selects else {min(family.lengths), max(family.lengths)}
	samples = [family.arguments("plain", length) for length in ends]
	return export(family, family.arguments("plain", 4), path, samples=samples, **options)


def assert_right_at_the_edges(loaded, family, tolerance=1e-4):
	for kind, length, _ in itertools.product(family.kinds, family.lengths, range(CALLS // len(family.lengths))):
		args = family.arguments(kind, length)
		with torch.no_grad():
			expected = tree_flatten_with_path(family(*args))[0]
		for got, (member, wanted) in zip(tree_leaves(loaded(*args)), expected, strict=True):
			if family.blends and got.shape == wanted.shape:
				got = torch.where(wanted.isnan() | (wanted.isinf() & got.isnan()), wanted, got)
			is_right = got.shape == wanted.shape and got.allclose(wanted, tolerance, tolerance, equal_nan=True)
			assert is_right, f"{member[0].key}, on {length} rows of {kind}: {got} instead of {wanted}"


def function_of(rule):
	"""The overloads and ranks that one function serves count as one rewrite."""
	return function_of(rule.func) if isinstance(rule, partial) else rule


@pytest.fixture
def used(monkeypatch):
	"""The functions that gave a result during the test."""
	found = set()

	def watched(rule, *args, **kwargs):
		result = rule(*args, **kwargs)
		found.update([] if result is None else [function_of(rule)])
		return result

	def lowered(model, node, *args, **kwargs):
		found.add(TRANSLATIONS.get(node.target))
		return lower(model, node, *args, **kwargs)

	for table in (RULES, COMPLEX_RULES, mode._CALLS):
		for key, rule in table.items():
			monkeypatch.setitem(table, key, partial(watched, rule))
	lower = _core._handle_call_function_node_with_lowering
	monkeypatch.setattr(_core, "_handle_call_function_node_with_lowering", lowered)
	return found


REWRITES = {
	function_of(rule): key for table in (RULES, COMPLEX_RULES, mode._CALLS, TRANSLATIONS) for key, rule in table.items()
}
NO_VALUES = {torch.ops.torch2trtkit.plugin.default, torch.ops.torch2trtkit.candidates.default}
"""What computes nothing of its own."""
QUICK_TARGETS = {"resampling": ["8.5"], "selections": ["8.5"], "scatters": ["rtx", "10"], "suppression": ["rtx", "10"]}
"""The other families get all their rewrites on RTX."""
AT_ONE_LENGTH = ("complex_numbers", "layers", "matrices", "nans", "odd_types")
"""Their rewrites do not depend on the length, and a dynamic one takes long to trace. The slow tests vary it."""


def check(name, target, path, lengths=None):
	torch.manual_seed(0)
	family = EDGES[name]()
	family.lengths = lengths or family.lengths
	exported(family, export_onnx, path, target=target)
	assert not operators(path) & targets.find(target).missing
	assert_right_at_the_edges(load_onnx(path), family)


def test_every_rewrite_is_right_at_the_edges(used, onnx_path):
	for name in EDGES:
		for target in QUICK_TARGETS.get(name, ["rtx"]):
			check(name, target, onnx_path, [4] if name in AT_ONE_LENGTH else None)
	unused = [str(key) for function, key in REWRITES.items() if function not in used and key not in NO_VALUES]
	assert not unused, "give these a member in families/edges/"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["8.5", "10", "rtx"])
@pytest.mark.parametrize("name", EDGES)
def test_each_target_at_each_length(name, target, onnx_path):
	check(name, target, onnx_path)


@pytest.mark.slow
@pytest.mark.builds
@pytest.mark.parametrize("name", EDGES)
def test_built(name, engine_path, builder, best_status):
	family = EDGES[name]()
	if family.selects and builder.version.startswith("8.5."):
		pytest.skip("TensorRT 8.5 cannot compare a tensor whose size comes from the data")
	assert exported(family, export_engine, engine_path, build=QUIET).status == best_status
	if best_status == "verified":
		assert_right_at_the_edges(load_engine(engine_path), family, tolerance=2e-2)
