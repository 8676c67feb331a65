from unittest import mock

import sympy
from torch.utils._sympy import interp
from torch.utils._sympy.functions import FloorDiv, Max
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from torch2trtkit.torch_compat.size_bounds import bounds_remembered


def test_the_bounds_are_torchs_own_for_less_work():
	size = side = sympy.Symbol("side", integer=True, positive=True)
	for _ in range(4):
		size = FloorDiv(size + Max(0, 2 * FloorDiv(size + 1, 2) + 1 - size), 2)
	ranges = [{side: ValueRanges(64, 160)}, {side: ValueRanges(64, 640)}, {}]
	with mock.patch.object(interp, "_run_sympy_handler", wraps=interp._run_sympy_handler) as steps:
		expected = [bound_sympy(size, one) for one in ranges]
		plain_steps = steps.call_count
		steps.reset_mock()
		with bounds_remembered():
			assert [bound_sympy(size, one) for one in ranges * 2] == expected * 2
	assert expected[0] != expected[1] and 5 * steps.call_count < plain_steps
