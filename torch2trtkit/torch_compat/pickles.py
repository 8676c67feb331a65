"""The functions and classes by which a file from torch.save holds plain tensors."""

from collections import OrderedDict
from typing import Any

import torch
from torch._utils import _rebuild_parameter, _rebuild_tensor_v2, _rebuild_tensor_v3

TENSOR_GLOBALS: dict[str, Any] = {
	"collections.OrderedDict": OrderedDict,
	"torch._utils._rebuild_parameter": _rebuild_parameter,
	"torch._utils._rebuild_tensor_v2": _rebuild_tensor_v2,
	"torch._utils._rebuild_tensor_v3": _rebuild_tensor_v3,
	**{f"torch.{name}": value for name, value in vars(torch).items() if isinstance(value, torch.dtype)},
}
"""By the names that a pickle has for them. None of them runs what it is given."""
