"""What each TensorRT release takes. Other code asks a `Target`; only this file compares version numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import ExportError
from .flaws import Flaw
from .precisions import FORMATS, FP16, FP32, INT8, NumberFormat
from .shapes import HELD_AS, TensorSpec

EXPORTER_OPSET = 18
"""The opset that torch's translations are written in."""
LOWEST_OPSET = 11
"""The lowest opset that `passes.downgrade` converts to."""
DEFAULT = "10"
"""The target of `export_onnx` on a machine with no TensorRT."""

_IR_VERSIONS = {11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13}  # keyed by the first opset that needs each


def _numbers(version: str) -> tuple[int, ...]:
	return tuple(map(int, re.findall(r"\d+", version)))


def _operators(names: str) -> frozenset[str]:
	return frozenset(names.split())


_NOWHERE = _operators("""
	AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
	ConcatFromSequence ConvInteger Det DynamicQuantizeLinear MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix
	Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement QLinearConv QLinearMatMul
	SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
	SoftmaxCrossEntropyLoss SplitToSequence Unique
""")
_WINDOWS = _operators("BlackmanWindow HammingWindow HannWindow")


@dataclass(frozen=True)
class Target:
	"""Describes what one TensorRT release reads and builds, and what it gets wrong."""

	name: str
	max_opset: int
	opset: int
	opset_reason: str
	missing: frozenset[str]
	"""Operators that the parser or the builder refuses."""
	decomposed: frozenset[str] = frozenset()
	"""Operators to spell out even where the opset has them."""
	outdated: frozenset[str] = frozenset()
	"""Operators whose newer attributes the parser ignores with no error."""
	restricted: frozenset[str] = frozenset()
	"""Operators of which the parser takes only some forms."""
	flaws: frozenset[Flaw] = frozenset()
	"""Valid forms that it gets wrong or refuses."""
	only_fp32: frozenset[str] = frozenset()
	"""Operators that it gets wrong or refuses in 16 bits."""
	scatter_reductions: frozenset[str] = frozenset()
	"""Scatter operators whose `reduction` is honoured."""
	rtx: bool = False
	buildable: bool = True
	"""Whether it has the API that the backend uses."""
	precisions: tuple[NumberFormat, ...] = tuple(FORMATS.values())
	without_bf16: frozenset[str] = _operators("ConvTranspose HardSwish Mish")
	"""Operators that fail to build in bf16, though ONNX allows it. Seen on RTX, and assumed of the others."""
	fp8_convolutions: bool = True
	int8_convolutions: bool = True
	strided_dilated_deconvolution: bool = True
	half_weights: bool = True
	tf32: bool = True
	uint8: bool = True
	cubic_resize: bool = True
	fast_resize: bool = True
	"""Whether nearest upsampling is better written as Resize than as view and expand."""
	nms_plugin: bool = True
	nms_plugin_agnostic: bool = True
	nms_plugin_confirmed: bool = True
	trtexec_flags: tuple[str, ...] = ()
	int64: bool = True
	strongly_typed: bool = True
	strongly_typed_on_dla: bool = False
	needs_fences: bool = False
	"""Whether a detector's graph needs the Pad nodes that keep fused regions small, so that boxes stay in float32."""
	merges_dynamic_axes: bool = False
	"""Whether a fused region can go wrong on a tensor with several dynamic axes."""
	shared_profiles: bool = True
	"""Whether two execution contexts of one engine may use the same profile."""
	grid_sample_5d: bool = False
	max_grid_sample_opset: int = 19
	"""Opset 20 renames GridSample's modes, and most parsers read the new names as "nearest"."""
	max_top_k: int = 3840
	dynamic_top_k: bool = True
	sizes_from_data: bool = True
	max_nms_candidates: int = 5000
	fused_forms: tuple[str, ...] = ()
	"""The forms, by their names in `forms.table`, that its documentation says it fuses."""

	def __str__(self) -> str:
		return "TensorRT-RTX" if self.rtx else f"TensorRT {self.name}"

	def choose_opset(self, requested: int | None) -> tuple[int, str]:
		"""Returns the opset to write and the reason. Raises if the requested one cannot be written."""
		if requested is None:
			return self.opset, f"{self} reads up to opset {self.max_opset}; {self.opset_reason}"
		if not isinstance(requested, int) or not LOWEST_OPSET <= requested <= self.max_opset:
			raise ExportError(
				f"opset {requested!r} cannot be written for {self}: choose from {LOWEST_OPSET} to {self.max_opset}.",
				remedy=f"Leave `opset` out to get {self.opset}.",
			)
		return requested, f"as requested; {self} reads up to opset {self.max_opset}"

	def offers(self, capability: str | None) -> list[NumberFormat]:
		"""Returns its precisions on a GPU of that compute capability, or all of them if none is given."""
		return [row for row in self.precisions if not capability or _numbers(capability) >= row.first_gpu]

	def require(self, precision: NumberFormat, gpu: str | None = None, capability: str | None = None) -> None:
		"""Raises unless this TensorRT has the precision, on that GPU if one is given."""
		if precision in (offered := self.offers(capability)):
			return
		remedy = f"{self}{f' on the {gpu}' if gpu else ''} offers {', '.join(map(str, offered))}."
		if precision is FP16 and not self.half_weights:
			raise ExportError(
				f"{self} does not read fp16 weights reliably, so fp16 cannot be written into its graph.",
				remedy=f"Export in fp32, and build with trtexec's --fp16. {remedy}",
			)
		if precision not in self.precisions:
			raise ExportError(f"{self} has no {precision}.", remedy=remedy)
		needed = ".".join(map(str, precision.first_gpu))
		raise ExportError(
			f"{precision} needs compute capability {needed}, and the GPU has {capability}.", remedy=remedy
		)

	def narrowed(self, tensors: Sequence[TensorSpec]) -> list[str]:
		"""Returns a note for each dtype among these inputs and outputs that the engine holds in fewer bits."""
		narrower = HELD_AS if self.int64 else HELD_AS | {"int64": "int32"}
		return [
			f"{self} has no {wide}: the engine holds {', '.join(names)} as {narrow}, and values must fit that"
			for wide, narrow in narrower.items()
			if (names := [spec.name for spec in tensors if spec.dtype == wide])
		]

	def admits(self, installed: Target) -> bool:
		"""Returns whether an engine built by `installed` is one for this target.

		"10" admits 10.3, and "10.1" does not.
		"""
		return f"{installed.name}.".startswith(f"{self.name}.")


_8_5 = Target(
	name="8.5",
	max_opset=17,
	opset=16,
	opset_reason="it lacks opset 17's LayerNormalization, so the graph is converted down to 16",
	missing=_NOWHERE | _WINDOWS | _operators("DeformConv DFT Hardmax STFT"),
	flaws=frozenset(
		{Flaw.LOG_SUM_EXP, Flaw.INTEGER_BASE, Flaw.INTEGER_EXPONENT, Flaw.INTEGER_RELU}
		| {Flaw.EINSUM_CAPITALS, Flaw.EINSUM_DIAGONAL, Flaw.INTEGER_EINSUM, Flaw.EINSUM_OPERANDS}
		| {Flaw.NEGATIVE_PAD, Flaw.WRAPPING_PAD, Flaw.CEIL_MODE}
	),
	# InstanceNormalization is a plugin that needs cuDNN before TensorRT 10. Trilu failed to parse on dynamic sizes.
	decomposed=_operators("CastLike HardSwish InstanceNormalization IsInf LayerNormalization Trilu"),
	restricted=_operators("Equal Range"),
	outdated=_operators("Shape"),  # 8.5.3 gives every axis, whatever `start` and `end` say
	precisions=(FP32, FP16, INT8),
	int64=False,
	strongly_typed=False,
	# Seen on 8.5. 8.6 keeps the fences: it is weakly typed too, and is reported to run a fused region in half against
	# its pins (NVIDIA/TensorRT#3889). A needless fence costs time, and a missing one can round boxes.
	needs_fences=True,
	merges_dynamic_axes=True,
	shared_profiles=False,
	nms_plugin_agnostic=False,
	dynamic_top_k=False,
)
_8_4 = replace(
	_8_5,
	opset=13,
	opset_reason="it lacks most of what later opsets add, so the graph is converted down to 13",
	missing=_8_5.missing | _operators("GridSample NonMaxSuppression NonZero OneHot RoiAlign"),
	decomposed=_8_5.decomposed | _operators("Mod Reciprocal"),
	restricted=_8_5.restricted | {"Clip"},
	buildable=False,
	uint8=False,
	cubic_resize=False,
	sizes_from_data=False,
)
_8_2 = replace(
	_8_4,
	max_opset=13,
	opset_reason="the graph is converted down to it",
	missing=_8_4.missing | {"Shrink"},
	decomposed=_8_4.decomposed | {"Xor"},
	precisions=(FP32, INT8),
	half_weights=False,
	max_top_k=1024,
	max_nms_candidates=2000,  # the figure for the Jetson Nano, TX1 and TX2, which stop at this version
)
_8_0 = replace(
	_8_2,
	missing=_8_2.missing | _operators("Einsum If Round ScatterElements ScatterND"),
	decomposed=_8_2.decomposed | _operators("GatherND IsNaN Sign"),
	restricted=_8_2.restricted | _operators("Gather Pad TopK"),
)
_7_0 = replace(
	_8_0,
	max_opset=11,
	opset=11,
	missing=_8_0.missing
	| _operators("Celu CumSum EyeLike GatherElements GlobalLpPool LpNormalization LpPool ReverseSequence"),
	decomposed=_8_0.decomposed | _operators("GreaterOrEqual LessOrEqual"),
	restricted=_8_0.restricted | {"Resize"},
	precisions=(FP32,),
	tf32=False,
	fast_resize=False,
	nms_plugin=False,
	trtexec_flags=("--explicitBatch",),
)
_7_2 = replace(
	_7_0, tf32=True, max_opset=13, opset_reason="only its later updates read all of 13, so the graph is converted to 11"
)
_8_6 = replace(
	_8_5,
	opset=17,
	opset_reason="the graph is converted down to it",
	decomposed=_operators("CastLike HardSwish InstanceNormalization Trilu"),
	merges_dynamic_axes=False,
	nms_plugin_agnostic=True,
	dynamic_top_k=True,
)
_10_0 = Target(
	name="10.0",
	max_opset=20,
	opset=EXPORTER_OPSET,
	opset_reason="18 needs no conversion, and from 20 on most parsers misread GridSample",
	missing=_NOWHERE | _WINDOWS | _operators("DeformConv DFT STFT"),
	flaws=frozenset(Flaw) - {Flaw.EINSUM_OPERANDS, Flaw.WRAPPING_PAD},
	only_fp32=_operators("GRU MeanVarianceNormalization Shrink STFT"),
	scatter_reductions=_operators("ScatterElements"),
	fp8_convolutions=False,
	fused_forms=("three projections",),  # "Fused Attention": [batch, head, token, width], with the query scaled
)
_10_1 = replace(_10_0, missing=_10_0.missing - {"DeformConv"})
_10_3 = replace(_10_1, fp8_convolutions=True)
_10_4 = replace(_10_3, missing=_10_3.missing - _WINDOWS, only_fp32=_10_3.only_fp32 - {"GRU"})
_10_5 = replace(_10_4, missing=_10_4.missing - {"STFT"})
_10_8 = replace(_10_5, flaws=_10_5.flaws - {Flaw.INTEGER_EXPONENT})
_10_12 = replace(_10_8, flaws=_10_8.flaws - {Flaw.INTEGER_BASE, Flaw.EINSUM_DIAGONAL})
_10_15 = replace(_10_12, max_opset=24)
_10_16 = replace(_10_15, flaws=_10_15.flaws - {Flaw.LSTM_STATE}, only_fp32=_10_15.only_fp32 - {"Shrink"})
_11_0 = replace(_10_16, flaws=_10_16.flaws - {Flaw.GEMM_FACTORS}, strongly_typed_on_dla=True)
_11_2 = replace(_11_0, missing=_NOWHERE, grid_sample_5d=True, nms_plugin_confirmed=False)
_11_5 = replace(_11_2, max_opset=25)
_RTX = replace(
	_10_16,  # whose flaws RTX 1.4 has
	name="rtx",
	rtx=True,
	missing=_NOWHERE | _operators("DeformConv DFT NonMaxSuppression NonZero"),
	scatter_reductions=frozenset(),
	strided_dilated_deconvolution=False,
	grid_sample_5d=True,
	nms_plugin=False,
)

# Each row holds from its version up to the next row's.
_CLASSIC = {
	(7, 0): _7_0,
	(7, 2): _7_2,
	(8, 0): _8_0,
	(8, 2): _8_2,
	(8, 4): _8_4,
	(8, 5): _8_5,
	(8, 6): _8_6,
	(10, 0): _10_0,
	(10, 1): _10_1,
	(10, 3): _10_3,
	(10, 4): _10_4,
	(10, 5): _10_5,
	(10, 8): _10_8,
	(10, 12): _10_12,
	(10, 15): _10_15,
	(10, 16): _10_16,
	(11, 0): _11_0,
	(11, 2): _11_2,
	(11, 5): _11_5,
}
_MAJORS = (7, 8, 10, 11)
_JETPACK = {
	"4.4": "7.1",
	"4.5": "7.1",
	"4.6": "8.0",
	"5.0": "8.4",
	"5.1": "8.5",
	"6.0": "8.6",
	"6.1": "10.3",
	"6.2": "10.3",
	"7.0": "10.13",
	"7.1": "10.13",
	"7.2": "10.16",
}


def find(name: str) -> Target:
	"""Returns the target called "8.5", "10.3", "rtx", "jetpack-4.6" and so on.

	A bare major version suits all its releases.
	"""
	if isinstance(name, str):
		if name.lower() == "rtx":
			return _RTX
		if (match := re.fullmatch(r"jetpack[- ]?(\d+\.\d+)(?:\.(\d+))?", name.lower())) and match[1] in _JETPACK:
			return find("8.2" if match[1] == "4.6" and int(match[2] or 0) else _JETPACK[match[1]])
		if match := re.fullmatch(r"(\d+)(?:\.x|\.(\d+)(?:\.\w+)*)?", name):
			major = int(match[1])
			minor = int(match[2] or 0)
			rows = [row for first, row in _CLASSIC.items() if first <= (major, minor)]
			if rows and major in _MAJORS and match[2]:
				return replace(rows[-1], name=f"{major}.{minor}")
			if rows and major in _MAJORS:  # the plugin is all that a later release may have lost
				confirmed = all(row.nms_plugin_confirmed for first, row in _CLASSIC.items() if first[0] == major)
				return replace(rows[-1], name=str(major), nms_plugin_confirmed=confirmed)
	raise ExportError(
		f"{name!r} is not a supported TensorRT target.",
		remedy='Use a string: a version of TensorRT 7, 8, 10 or 11 such as "8.2" or "11", "rtx", '
		f'or "jetpack-" and one of {", ".join(_JETPACK)}.',
	)


def installed(name: str, version: str) -> Target:
	"""Returns the target of an installed TensorRT. RTX's releases have one name, but differ in what they build."""
	target = find(name)
	if not target.rtx:
		return target
	if _numbers(version) < (1, 7):
		return replace(target, int8_convolutions=False, grid_sample_5d=_numbers(version) >= (1, 6))
	mended = {Flaw.GRU_STATE, Flaw.GEMM_FACTORS, Flaw.LOG_SUM_EXP}
	return replace(target, flaws=target.flaws - mended, only_fp32=target.only_fp32 - {"STFT"})


def gpu_problem(target: Target, capability: str | None) -> str | None:
	"""Returns the TensorRT versions that support the GPU, as pip writes them, or None if `target` supports it."""
	version = _numbers(target.name)
	gpu = _numbers(capability or "")
	if target.rtx or not gpu:
		return None
	if gpu < (7, 0) and version >= (10,):
		return "<10"
	if gpu < (7, 5) and version >= (10, 5):
		return "<10.5"
	return ">=10.8" if gpu >= (10, 0) and version < (10, 8) else None


def ir_version(opset: int) -> int:
	"""Returns the lowest IR version that can hold `opset`.

	Readers refuse versions newer than they know.
	"""
	return max(version for first, version in _IR_VERSIONS.items() if first <= opset)
