import torch
import torch.nn.functional as F

from torch2trtkit.operators.calls.overrides import overridden


def test_torchs_tables_of_functions_do_not_keep_our_replacements():
	original = F.scaled_dot_product_attention
	torch.overrides._get_overridable_functions.cache_clear()
	with overridden():
		assert F.scaled_dot_product_attention.__name__ == original.__name__
		assert torch.overrides.resolve_name(original)
	assert torch.overrides.resolve_name(F.scaled_dot_product_attention) and torch.overrides.resolve_name(torch.istft)
