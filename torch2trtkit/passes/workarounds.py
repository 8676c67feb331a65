"""Writes the forms that a target gets wrong or refuses in others that compute the same."""

from collections.abc import Collection

import onnx_ir as ir

from ..graph import edit
from ..spec.flaws import Flaw
from ..spec.targets import Target
from . import edges, einsum, exponentials, half_forms, integer_forms
from .decompose import spell_out_hardmax
from .definitions import inline_definitions
from .flat_scatter import flatten_scatter
from .stft import spell_out_stft, spell_out_unusual_stft

_DEFINED = {"BlackmanWindow", "HammingWindow", "HannWindow"}
_DEFINED |= {"CenterCropPad", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}
"""ONNX defines these in terms of operators that TensorRT has."""
_LACKED: dict[str, edit.Rule] = {"Hardmax": spell_out_hardmax, "STFT": spell_out_stft}
_RULES: dict[Flaw, dict[str, edit.Rule]] = {  # in the order in which they run
	Flaw.GRU_STATE: dict.fromkeys(("GRU", "RNN"), half_forms.zero_initial_states),
	Flaw.LSTM_STATE: {"LSTM": half_forms.zero_initial_states},
	Flaw.GEMM_FACTORS: {"Gemm": half_forms.separate_factors},
	Flaw.LOG_SUM_EXP: {"ReduceLogSumExp": exponentials.log_sum_exp},
	Flaw.LOG_SOFTMAX: {"LogSoftmax": exponentials.log_softmax},
	Flaw.SCATTER_INDICES: {"ScatterElements": flatten_scatter},
	Flaw.INTEGER_BASE: {"Pow": integer_forms.multiply_out},
	Flaw.INTEGER_EXPONENT: {"Pow": integer_forms.cast_exponent},
	Flaw.INTEGER_RELU: {"Relu": integer_forms.relu},
	Flaw.INT64_NEG: {"Neg": integer_forms.negate},
	Flaw.INTEGER_EINSUM: {"Einsum": einsum.multiply_and_sum},
	Flaw.EINSUM_OPERANDS: {"Einsum": einsum.in_pairs},
	Flaw.EINSUM_DIAGONAL: {"Einsum": einsum.take_diagonals},
	Flaw.EINSUM_CAPITALS: {"Einsum": einsum.lower_case},
	Flaw.WRAPPING_PAD: {"Pad": edges.gather_around},
	Flaw.NEGATIVE_PAD: {"Pad": edges.crop_first},
	Flaw.CEIL_MODE: dict.fromkeys(("AveragePool", "MaxPool"), edges.round_down),
	Flaw.STFT_INPUTS: {"STFT": spell_out_unusual_stft},
}


def supply_missing(model: ir.Model, target: Target) -> None:
	"""Spells out those of the operators that `target` lacks which can be."""
	found = {node.op_type for node in model.graph.all_nodes() if not node.domain} & target.missing
	if found & _DEFINED:
		inline_definitions(model, lambda node: node.op_type in _DEFINED & target.missing)
	edit.apply(model, {op_type: rule for op_type, rule in _LACKED.items() if op_type in found})


def avoid_flaws(model: ir.Model, flaws: Collection[Flaw]) -> bool:
	"""Rewrites each node that would meet one of `flaws`, and returns whether there was any.

	A second call finds none.
	"""
	before = set(model.graph.all_nodes())
	for flaw, rules in _RULES.items():
		if flaw in flaws:
			edit.apply(model, rules)
	return set(model.graph.all_nodes()) != before
