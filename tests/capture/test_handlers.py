"""A `try` is a branch. The model may catch what PyTorch raises whatever the values are, and nothing else."""

import contextlib
import sys

import pytest
import torch
from helpers import BATCH, Net, line_of


def value_in_try(m, x):
	try:
		if x.max() > 100:  # here
			x = x / 255
	except Exception:
		pass
	return x * 2


def value_under_suppress(m, x):
	with contextlib.suppress(RuntimeError):
		x = x / 255 if x.max() > 100 else x  # here
	return x * 2


def numpy_in_try(m, x):
	try:
		scale = 1 + (b"\x7f" in x.numpy().tobytes())  # here
	except Exception:
		scale = 1
	return x * scale


def size_that_cannot_be_formatted(m, x):
	try:
		scale = {"007": 2}.get(f"{x.shape[0]:03d}", 1)  # here
	except TypeError:
		scale = 1
	return x * scale


def require_small(x):
	assert x.max() < 100  # here


def check_in_a_callee(m, x):
	try:
		require_small(x)
	except AssertionError:
		return x
	return x * 2


@contextlib.contextmanager
def forgiving():
	try:
		yield
	except ValueError:
		return


def check_under_a_manager(m, x):
	with forgiving():
		if x.max() > 100:  # here
			raise ValueError
		x = x * 2
	return x


def singular_matrix(m, x):
	try:
		return torch.linalg.inv(x[:1, :1])  # here
	except RuntimeError:
		return x[:1, :1]


REFUSED = [
    value_in_try, value_under_suppress, numpy_in_try, size_that_cannot_be_formatted, check_in_a_callee,
    check_under_a_manager, singular_matrix,
]  # fmt: skip


@pytest.mark.parametrize("forward", REFUSED)
def test_a_path_that_the_trace_cannot_see_is_refused(forward, refusal):
	before = sys.gettrace()
	message = refusal(Net(forward), torch.randn(4, 3), dynamic_axes=BATCH)
	assert line_of(require_small if forward is check_in_a_callee else forward, "# here") in message
	assert sys.gettrace() is before


def harmless(m, x):
	try:
		x = x + m.absent
	except AttributeError:
		x = x + 1
	with contextlib.suppress(RuntimeError):
		x = x @ torch.ones(5, 5)
	try:
		require_small(x)
	except KeyError:
		return x
	except AssertionError as error:
		raise ValueError("too large") from error
	return x * 2


def numpy_that_dynamo_follows(m, x):
	try:
		return x * float(x.numpy().max() > 1)
	except Exception:
		return x


def size_in_try(m, x):
	try:
		return x * (2 if x.shape[0] == 7 else 3)
	except Exception:
		return x


def operator_that_fails_at_some_sizes(m, x):
	try:
		return x.narrow(0, 5, 1)
	except (IndexError, RuntimeError):
		return x[:1] * 2


@pytest.mark.parametrize(
	"forward", [harmless, numpy_that_dynamo_follows, size_in_try, operator_that_fails_at_some_sizes]
)
def test_what_pytorch_raises_too_is_followed(forward, assert_converts):
	assert_converts(Net(forward), torch.randn(4, 3), [(size, 3) for size in range(1, 9)], dynamic_axes=BATCH)
