"""Small linear systems and determinants."""

import torch
from torch import Tensor

from .basics import places
from .rules import Refusal, aten, formula, is_fixed

_LARGEST_MATRIX = 64


def _size(matrix: Tensor) -> int:
	size = matrix.shape[-1]
	if not is_fixed(size) or size > _LARGEST_MATRIX or matrix.is_complex():
		raise Refusal(f"takes a step for each row, and so real matrices of a fixed size up to {_LARGEST_MATRIX}")
	return size


def _eliminate(matrix: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
	"""The solution and the determinant's factors, by Gauss-Jordan with row pivoting. No product is rounded to TF32."""
	size = _size(matrix)
	factors = [] if size else [matrix.new_ones(*matrix.shape[:-2], 1, 1)]
	batch = torch.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
	rows = torch.cat([part.expand(*batch, *part.shape[-2:]) for part in (matrix, right)], -1)
	place = places(size, matrix)[:, None]
	for step in range(size):
		best = torch.where(place >= step, rows[..., :1].abs(), -1).argmax(-2, keepdim=True)
		chosen = place == best
		pivot = torch.where(chosen, rows, 0).sum(-2, keepdim=True)
		rows = torch.where(chosen, rows[..., step : step + 1, :], rows)
		lead = pivot[..., :1]
		factors.append(torch.where(best == step, lead, -lead))
		# A singular matrix keeps its determinant of 0, and so no column of the matrix may become NaN.
		pivot = pivot[..., 1:] / torch.where(lead == 0, 1, lead)
		rows = torch.where(place == step, pivot, rows[..., 1:] - rows[..., :1] * pivot)
	pivots = torch.cat(factors, -1)
	singular = (pivots == 0).sum(-1, keepdim=True) > 0  # PyTorch raises, and an engine cannot
	return torch.where(singular, torch.nan, rows), pivots[..., 0, :]


def _identity(matrix: Tensor) -> Tensor:
	place = places(matrix.shape[-1], matrix)
	return (place == place[:, None]).to(matrix.dtype)


def _first_failure(failed: Tensor) -> Tensor:
	"""LAPACK's status: the step, counted from 1, or else 0."""
	size = failed.shape[-1]
	first = torch.where(failed, places(size, failed), size).amin(-1)
	return torch.where(first < size, first + 1, 0).int()


@formula(aten.linalg_inv.default)
def inverse(matrix: Tensor) -> Tensor:
	"""Inverts small matrices by elimination. A singular one gives NaN."""
	return _eliminate(matrix, _identity(matrix))[0]


@formula(aten.linalg_inv_ex.default)
def inverse_and_status(matrix: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
	"""Writes `linalg.inv_ex`: the inverse, and the first step with a zero pivot, or 0."""
	result, factors = _eliminate(matrix, _identity(matrix))
	return result, _first_failure(factors == 0)


@formula(aten.linalg_solve.default)
def solve(matrix: Tensor, right: Tensor, *, left: bool = True) -> Tensor:
	"""Solves small linear systems by elimination. A singular one gives NaN."""
	if not left:
		return _eliminate(matrix.mT, right.mT)[0].mT
	if right.ndim == 1 or (right.ndim == matrix.ndim - 1 and right.shape == matrix.shape[:-1]):
		return _eliminate(matrix, right[..., None])[0][..., 0]
	return _eliminate(matrix, right)[0]


@formula(aten.linalg_solve_ex.default)
def solve_and_status(
	matrix: Tensor, right: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
	"""Writes `linalg.solve_ex`: the solution, and the first step with a zero pivot, or 0."""
	return solve(matrix, right, left=left), _first_failure(_factors(matrix) == 0)


def _factors(matrix: Tensor) -> Tensor:
	return _eliminate(matrix, matrix[..., :1])[1]


@formula(aten.linalg_det.default, aten.det.default)
def determinant(matrix: Tensor) -> Tensor:
	"""Writes the determinant as the product of the signed pivots."""
	return _factors(matrix).prod(-1)


@formula(aten.linalg_slogdet.default)
def sign_and_logarithm(matrix: Tensor) -> tuple[Tensor, Tensor]:
	"""Writes `slogdet`: the determinant's sign, and the logarithm of its magnitude."""
	factors = _factors(matrix)
	return factors.sign().prod(-1), factors.abs().log().sum(-1)


@formula(aten.logdet.default)
def log_determinant(matrix: Tensor) -> Tensor:
	"""Writes `logdet`, which is NaN for a negative determinant."""
	sign, logarithm = sign_and_logarithm(matrix)
	return logarithm + sign.log()


@formula(aten.linalg_cholesky_ex.default)
def cholesky_and_status(matrix: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
	"""Writes `linalg.cholesky_ex`: the factor, and the first step whose pivot is not positive, or 0."""
	rest = matrix.mT if upper else matrix
	place = places(_size(matrix), matrix)[:, None]
	columns = []
	leads = []
	for step in range(matrix.shape[-1]):
		leads.append(rest[..., step : step + 1, :1])
		columns.append(column := torch.where(place >= step, rest[..., :1] / leads[-1].sqrt(), 0))
		rest = rest[..., 1:] - column * column.mT[..., step + 1 :]
	lower = torch.cat(columns, -1)
	return lower.mT if upper else lower, _first_failure(~(torch.cat(leads, -1)[..., 0, :] > 0))


@formula(aten.linalg_cholesky.default)
def cholesky(matrix: Tensor, *, upper: bool = False) -> Tensor:
	"""Writes the Cholesky factorization, a column at a time."""
	return cholesky_and_status(matrix, upper=upper)[0]


def _substitute(matrix: Tensor, right: Tensor, upper: bool, unit: bool = False) -> Tensor:
	"""Reads only one triangle."""
	place = places(size := _size(matrix), matrix)[:, None]
	for step in reversed(range(size)) if upper else range(size):
		column = matrix[..., step : step + 1]
		solved = right[..., step : step + 1, :]
		solved = solved if unit else solved / column[..., step : step + 1, :]
		right = torch.where(place < step if upper else place > step, right - column * solved, right)
		right = torch.where(place == step, solved, right)
	return right


@formula(aten.linalg_solve_triangular.default)
def solve_triangular(
	matrix: Tensor, right: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
	"""Solves triangular systems by substitution."""
	if left:
		return _substitute(matrix, right, upper, unitriangular)
	return _substitute(matrix.mT, right.mT, not upper, unitriangular).mT


@formula(aten.triangular_solve.default)
def triangular_solve(
	right: Tensor, matrix: Tensor, upper: bool = True, transpose: bool = False, unit: bool = False
) -> tuple[Tensor, Tensor]:
	"""Writes the older form of `solve_triangular`, which returns the matrix too."""
	solution = _substitute(matrix.mT if transpose else matrix, right, upper != transpose, unit)
	return solution, matrix.expand(*solution.shape[:-2], -1, -1)


@formula(aten.cholesky_solve.default)
def cholesky_solve(right: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
	"""Solves systems from their Cholesky factor, by two substitutions."""
	lower = factor.mT if upper else factor
	return _substitute(lower.mT, _substitute(lower, right, upper=False), upper=True)


@formula(aten.cholesky_inverse.default)
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
	"""Inverts matrices from their Cholesky factor."""
	return cholesky_solve(_identity(factor), factor, upper)
