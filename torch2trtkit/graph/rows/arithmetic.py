"""The rules for operators that pair up the axes of their inputs: elementwise ones and products."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import onnx_ir as ir

from ..edit import BOOL, FLOAT, INT32, INT64, INTEGERS, operand, predecessor
from ..exactness import COMPARISONS
from . import sizes
from .sizes import UNBOUNDED, Bounds, Size
from .tensor import BY_PLACE, MIXES, Call, NotShown, Rule, Tensor

_EXACT_UP_TO = {INT32: 2**31 - 1, INT64: 2**63 - 1, FLOAT: 2**24, ir.DataType.FLOAT16: 2**11}
_TESTS = {"And", "IsInf", "IsNaN", "Not", "Or", "Xor", *COMPARISONS}
_ELEMENTWISE = """
	Abs Acos Acosh Add Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu
	Clip Cos Cosh Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Max Mean Min Mish Mod Mul Neg PRelu Pow
	Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh
	ThresholdedRelu Where
"""


def broadcast(a: Size, b: Size) -> Size:
	"""Returns the size that results from broadcasting two sizes."""
	if a == b or b == 1:
		return a
	if a == 1 or isinstance(b, int):
		return b
	if isinstance(a, int) or sizes.at_least(a, 2):
		return a
	if sizes.at_least(b, 2):
		return b
	limits = sizes.hull(map(sizes.bounds, (a, b)))
	return sizes.unknown("broadcast", limits, sorted((a, b), key=hash))


def paired(
	call: Call, operands: Sequence[tuple[Tensor, Sequence[Hashable]]], output: Sequence[Hashable], dtype: ir.DataType
) -> Tensor:
	"""Returns the result of an operation in which axes of one label meet, and those that `output` lacks are summed."""
	lengths: dict[Hashable, Size] = {}
	for tensor, labels in operands:
		for label, size in zip(labels, tensor.shape, strict=True):
			lengths[label] = broadcast(lengths.get(label, 1), size)
	batched = {labels[tensor.axis]: tensor.shape[tensor.axis] for tensor, labels in operands if tensor.axis is not None}
	shape = tuple((lengths | batched)[label] for label in output)
	if not batched:
		return Tensor(shape, dtype)
	label, *others = batched
	if others or label not in output:
		raise NotShown(MIXES)
	for tensor, labels in operands:
		if any(own == label and axis != tensor.axis and tensor.shape[axis] != 1 for axis, own in enumerate(labels)):
			raise NotShown(BY_PLACE)
	outer = call.aligned(tensor for tensor, _ in operands if tensor.axis is not None)
	return Tensor(shape, dtype, output.index(label), outer)


def _elementwise(call: Call) -> Tensor:
	op = call.node.op_type
	operands = call.given[:1] if op == "CastLike" else call.given
	if op == "Cast":
		dtype = ir.DataType(call.attribute("to"))
	else:
		dtype = BOOL if op in _TESTS else call[1 if op in ("CastLike", "Where") else 0].dtype
	axes = range(-max(tensor.rank for tensor in operands), 0)
	result = paired(call, [(tensor, range(-tensor.rank, 0)) for tensor in operands], axes, dtype)
	if op == "Where" and call[0].bounds in ((0, 0), (1, 1)) and not call[0].problem:
		chosen = call[1 if call[0].bounds[0] else 2]
		return replace(result, step=chosen.step, bounds=chosen.bounds, problem=chosen.problem)
	problem = next((tensor.problem for tensor in operands if tensor.problem), None)
	if (step := _step(call, dtype)) is None:
		return replace(result, problem=problem or NotShown(BY_PLACE, call.node))
	return replace(result, step=step, bounds=_bounds(call, dtype), problem=problem)


def _step(call: Call, dtype: ir.DataType) -> Size | None:
	"""How the result grows from row to row. None if it depends on the row's place in another way."""
	op = call.node.op_type
	steps = [tensor.step for tensor in call.given]
	if all(step == 0 for step in steps) or _is_never_less(call):
		return 0
	if dtype not in INTEGERS:
		return None
	if op in ("Cast", "CastLike"):
		return steps[0]
	if op in ("Add", "Sub"):
		return steps[0] + steps[1] if op == "Add" else steps[0] - steps[1]
	for step, factor in zip(steps, call.given[::-1]) if op == "Mul" else ():
		if factor.values is not None and len(set(factor.values.flat)) == 1:
			return step * factor.values.flat[0]
	return None


def _is_never_less(call: Call) -> bool:
	"""As in the test for an index that counts from the end."""
	if call.node.op_type != "Less" or not call[0].dtype.is_integer():
		return False
	return call[0].bounds[0] >= call[1].bounds[1] and sizes.at_least(call[0].step, call[1].step)


def _bounds(call: Call, dtype: ir.DataType) -> Bounds:
	"""As far as they are needed to show that an index stays in its own row."""
	op = call.node.op_type
	given = [tensor.bounds for tensor in call.given]
	low, high = given[0]
	other_low, other_high = given[-1]
	if dtype == BOOL:
		return (0, 0) if _is_never_less(call) else (0, 1)
	if dtype not in _EXACT_UP_TO:
		return UNBOUNDED
	match op:
		case "Add":
			low = low + other_low
			high = high + other_high
		case "Sub" if low >= 0 and dtype in INTEGERS and _is_remainder(call.node):
			low = 0
		case "Sub":
			low = low - other_high
			high = high - other_low
		case "Mul":
			low, high = sizes.multiplied(*given)
		case "Div" if low >= 0 and other_low >= (0 if dtype in INTEGERS else 1):
			low = 0
			high = high / max(other_low, 1)
		case "Mod" if other_low >= 0 and (low >= 0 or not call.attribute("fmod")):
			low = 0
			high = other_high - (dtype in INTEGERS)
		case "Max" | "Min":
			low, high = map(max if op == "Max" else min, zip(*given))
		case "Clip" if not call.node.attributes:
			for index, extreme in ((1, max), (2, min)):
				low, high = map(extreme, (low, high), call[index].bounds) if call.get(index) else (low, high)
		case "Relu":
			low = max(low, 0)
			high = max(high, 0)
		case "Where":
			low, high = sizes.hull(given[1:])
		case _ if op not in ("Cast", "CastLike", "Ceil", "Floor", "Round"):
			return UNBOUNDED
	if math.isnan(low) or math.isnan(high):
		return UNBOUNDED
	if op in ("Add", "Cast", "CastLike", "Div", "Mul", "Sub") and max(-low, high) > _EXACT_UP_TO[dtype]:
		# Integers wrap, and floats round but keep their sign.
		return (0, math.inf) if low >= 0 and dtype not in INTEGERS else UNBOUNDED
	# Rounding outward also covers the operators that round.
	return low if math.isinf(low) else math.floor(low), high if math.isinf(high) else math.ceil(high)


def _is_remainder(node: ir.Node) -> bool:
	"""Whether a Sub is `a - a / d * d`."""
	if (product := predecessor(node, "Mul", index=1)) is None:
		return False
	sides = ((predecessor(product, "Div", index=side), operand(product, 1 - side)) for side in (0, 1))
	return any(part and part.inputs == (operand(node), divisor) for part, divisor in sides)


def _matmul(call: Call) -> Tensor:
	stacked = [range(2 - tensor.rank, 0) for tensor in call.given]
	left = [*stacked[0], *"ik"[-call[0].rank :]]
	right = [*stacked[1], *"kj"[: call[1].rank]]
	output = [*max(stacked, key=len), *(label for label in "ij" if label in left + right)]
	return paired(call, [(call[0], left), (call[1], right)], output, call[0].dtype)


def _gemm(call: Call) -> Tensor:
	labels = ["ki" if call.attribute("transA") else "ik", "jk" if call.attribute("transB") else "kj"]
	labels += ["ij"[2 - call[2].rank :]] if call.get(2) else []
	return paired(call, list(zip(call.given, labels)), "ij", call[0].dtype)


def _einsum(call: Call) -> Tensor:
	def labels(term: str, rank: int) -> list[Hashable]:
		before, dots, after = term.partition("...")
		return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]

	terms, arrow, result = call.attribute("equation").replace(" ", "").partition("->")
	operands = [(tensor, labels(term, tensor.rank)) for tensor, term in zip(call.given, terms.split(","))]
	unnamed = max(sum(isinstance(label, int) for label in own) for _, own in operands)
	if not arrow:
		result = "..." + "".join(sorted(label for label, n in Counter(terms).items() if n == 1 and label.isalpha()))
	return paired(call, operands, labels(result, len(result.replace("...", "")) + unnamed), call[0].dtype)


ELEMENTWISE = {*_ELEMENTWISE.split(), *_TESTS}
RULES: dict[str, Rule] = {
	**dict.fromkeys(ELEMENTWISE, _elementwise),
	"Einsum": _einsum,
	"Gemm": _gemm,
	"MatMul": _matmul,
}
