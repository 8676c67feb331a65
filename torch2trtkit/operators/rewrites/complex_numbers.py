"""Operators on complex tensors, from their real and imaginary parts. torch translates only some."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...torch_compat.pytree import tree_leaves
from .basics import as_floats
from .rules import Refusal, aten


def is_complex(values: Any) -> bool:
	"""Returns whether any tensor, number or dtype in `values` is complex."""
	kinds = (x.dtype if isinstance(x, Tensor) else x for x in tree_leaves(values))
	return any(x.is_complex if isinstance(x, torch.dtype) else isinstance(x, complex) for x in kinds)


def _parts(z: Any) -> tuple[Any, Any]:
	if not isinstance(z, Tensor):
		return (z.real, z.imag) if isinstance(z, complex) else (z, 0)
	if not z.is_complex():
		z = as_floats(z)
		return z, torch.zeros_like(z)
	pair = torch.view_as_real(z.resolve_conj())
	return pair[..., 0], pair[..., 1]


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
	return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1).contiguous())


def _linear(op: Any, operands: tuple[int, ...], /, *args: Any, **options: Any) -> Tensor:
	"""Acts on each part alone. `operands` are the places of the arguments that have parts."""
	if options.pop("dtype", None) is not None or is_complex(options):
		raise Refusal("takes no `dtype` and no complex option, on complex tensors")
	sides = zip(*(_parts(arg) if place in operands else (arg, arg) for place, arg in enumerate(args)))
	return _joined(*(op(*side, **options) for side in sides))


def _made(op: Any, /, *args: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor | None:
	"""A new tensor, or a conversion. Its first argument may be a tensor, and none is a complex number."""
	if not (dtype or args[0].dtype).is_complex:
		return None
	first = _parts(args[0]) if isinstance(args[0], Tensor) else (args[0], args[0])
	real, imaginary = (op(part, *args[1:], dtype=torch.float32, **options) for part in first)
	return _joined(real, imaginary if op is aten._to_copy.default else torch.zeros_like(real))


def _product(times: Callable[[Any, Any], Tensor], x: Any, y: Any) -> Tensor:
	a, b = _parts(x)
	c, d = _parts(y)
	if not is_complex(y):
		return _joined(times(a, c), times(b, c))
	if not is_complex(x):
		return _joined(times(a, c), times(a, d))
	return _joined(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _einsum(equation: str, operands: list[Tensor], **options: Any) -> Tensor:
	if len(operands) > 2:
		raise Refusal("takes at most two operands, on complex tensors")
	if len(operands) == 1:
		return _joined(*(torch.einsum(equation, part) for part in _parts(operands[0])))
	return _product(partial(torch.einsum, equation), *operands)


def _reciprocal(z: Tensor) -> Tensor:
	a, b = _parts(z)
	radius = a.hypot(b)
	return _joined(*(torch.where(radius == torch.inf, 0, part / radius / radius) for part in (a, -b)))


def _divide(x: Any, y: Any) -> Tensor:
	if not is_complex(y):
		return _joined(*(part / y for part in _parts(x)))
	return _product(torch.mul, x, _reciprocal(y) if isinstance(y, Tensor) else 1 / y)


def _power(z: Tensor, exponent: Any) -> Tensor:
	if not isinstance(exponent, int | float) or not exponent or exponent % 1 or not z.is_complex():
		raise Refusal("takes only whole exponents, on complex tensors")
	result = base = z if exponent > 0 else _reciprocal(z)
	for bit in f"{abs(int(exponent)):b}"[1:]:
		result = _product(torch.mul, result, result)
		result = _product(torch.mul, result, base) if bit == "1" else result
	return result


def _magnitude(z: Tensor) -> Tensor:
	"""RTX 1.7 can fail to build the reduction that torch writes."""
	a, b = _parts(z)
	return (a * a + b * b).sqrt()


def _exp(z: Tensor) -> Tensor:
	a, b = _parts(z)
	radius = a.exp()
	return _joined(*(torch.where(radius == 0, 0, radius * turn) for turn in (b.cos(), b.sin())))


def _polar(z: Tensor) -> tuple[Tensor, Tensor]:
	a, b = _parts(z)
	return a.hypot(b), b.atan2(a)


def _log(z: Tensor) -> Tensor:
	radius, angle = _polar(z)
	return _joined(radius.log(), angle)


def _root(z: Tensor) -> Tensor:
	radius, angle = _polar(z)
	return _joined(radius.sqrt() * (angle / 2).cos(), radius.sqrt() * (angle / 2).sin())


def _sign(z: Tensor) -> Tensor:
	radius = _polar(z)[0]
	return _divide(z, torch.where(radius > 0, radius, 1))


_LINEAR = {
	(0,): "cumsum.default expand.default gather.default index.Tensor index_select.default mean.default mean.dim "
	"repeat.default roll.default select.int sum.default sum.dim_IntList unsqueeze.default",
	(0, 1): "add.Tensor copy.default fill.Scalar fill.Tensor select_scatter.default slice_scatter.default sub.Tensor",
	(0, 2): "constant_pad_nd.default index_put.default",
	(1, 2): "where.self where.ScalarOther where.ScalarSelf",
}

COMPLEX_RULES: dict[Any, Callable[..., Any]] = {
	aten._conj_physical.default: lambda z: _joined(_parts(z)[0], -_parts(z)[1]),
	aten.abs.default: _magnitude,
	aten.alias.default: lambda z: z,
	aten.div.Tensor: _divide,
	aten.einsum.default: _einsum,
	aten.exp.default: _exp,
	aten.linalg_vector_norm.default: lambda z, *args, **options: torch.linalg.vector_norm(
		_magnitude(z), *args, **options
	),
	aten.log.default: _log,
	aten.matmul.default: partial(_product, torch.matmul),
	aten.mul.Tensor: partial(_product, torch.mul),
	aten.pad.default: lambda z, pads, mode="constant", value=None: _joined(
		*(aten.pad(part, pads, mode, fill or None) for part, fill in zip(_parts(z), _parts(value or 0)))
	),
	aten.pow.Tensor_Scalar: _power,
	aten.reciprocal.default: _reciprocal,
	aten.sgn.default: _sign,
	aten.sqrt.default: _root,
}
for _name in ("_to_copy", "new_ones", "new_zeros", "ones", "ones_like", "zeros", "zeros_like"):
	COMPLEX_RULES[getattr(aten, _name).default] = partial(_made, getattr(aten, _name).default)
for _operands, _names in _LINEAR.items():
	for _packet, _overload in (name.split(".") for name in _names.split()):
		_op = getattr(getattr(aten, _packet), _overload)
		COMPLEX_RULES[_op] = partial(_linear, _op, _operands)
