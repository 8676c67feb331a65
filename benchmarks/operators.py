"""Exports and builds the samples of PyTorch's own operator tests, and prints those that are not right on new values.

python -m benchmarks.operators [--samples N] [NAME ...]
"""

import argparse
import itertools
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from torch2trtkit import BuildOptions, ExportError, export_engine, load_onnx
from torch2trtkit.torch_compat.eager import ordered_ties

LEFT_OUT = re.compile(
	r"^rand|normal$|bernoulli|multinomial|uniform|cauchy|^exponential|geometric|dropout|rrelu|fractional"  # random
	r"|empty|resize_|sparse"  # uninitialised or sparse
	r"|\blu|ldl|cholesky|svd|pca|qrf?$|householder|eig|linalg\.polar"  # matrix decompositions
	r"|pinv|linalg\.(cond|lstsq|matrix_rank|matrix_sqrth)"  # what is read from one
	r"|special|gamma|^i0|erfinv"  # special functions
	r"|loss|cross_entropy|kl_div"
	r"|jiterator"  # CUDA source text, which PyTorch cannot run on the CPU
)
TIED = ("argsort", "kthvalue", "sort", "topk")
"""PyTorch leaves their order of equal elements open. `ordered_ties` fixes it for those who look them up in `torch`."""


class Samples(torch.nn.Module):
	"""Calls one operator on several samples, whose tensors are the inputs."""

	def __init__(self, op: Any, samples: list[Any]) -> None:
		super().__init__()
		self.op = op
		self.calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]

	def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
		"""Returns each sample's result."""
		given = iter(tensors)
		calls = tree_map_only(torch.Tensor, lambda _: next(given), self.calls)
		call = getattr(torch, self.op.name) if self.op.name in TIED else self.op.op
		return tree_map_only(torch.Tensor, as_real, [call(*args, **kwargs) for args, kwargs in calls])


def as_real(result: torch.Tensor) -> torch.Tensor:
	"""Returns a complex result as pairs of floats, as an engine has no complex outputs."""
	return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result


def outcomes(op: Any, samples: list[Any], path: Path) -> list[str]:
	"""Returns "right", "refused", "wrong" or "exception" for each sample."""
	model = Samples(op, samples)
	tensors = [leaf.clone() for leaf in tree_leaves(model.calls) if torch.is_tensor(leaf)]
	new = [tensor * 0.9 if tensor.is_floating_point() else tensor.flip(list(range(tensor.ndim))) for tensor in tensors]
	try:
		with ordered_ties():
			expected = model(new)
	except (RuntimeError, ValueError):  # the operator needs its integers in order
		expected = model(new := tensors)
	try:
		export = export_engine(model, (tensors,), path, build=BuildOptions(progress=False, cache=False, bisect=0))
		torch.testing.assert_close(load_onnx(export.onnx_path)(new), expected, rtol=1e-3, atol=1e-3, equal_nan=True)
		return ["right"] * len(samples)
	except Exception as error:
		if len(samples) > 1:
			return [outcome for sample in samples for outcome in outcomes(op, [sample], path)]
		kind = (
			"refused" if isinstance(error, ExportError) else "wrong" if type(error) is AssertionError else "exception"
		)
		print(kind, op.full_name, samples[0].summary(), " ".join(str(error).split())[:400], sep=" | ", flush=True)
		return [kind]


def main() -> None:
	"""Runs the operators that are named, or all that an inference graph may hold."""
	parser = argparse.ArgumentParser(description=__doc__)
	parser.add_argument("names", nargs="*")
	parser.add_argument("--samples", type=int, default=2, help="of each operator and type")
	arguments = parser.parse_args()
	counts: Counter[str] = Counter()
	with tempfile.TemporaryDirectory() as folder, torch.backends.__allow_nonbracketed_mutation():  # op_db forbids it
		for op in op_db:
			if op.name in arguments.names if arguments.names else not LEFT_OUT.search(op.name):
				torch.manual_seed(0)
				dtypes = (t for t in (torch.float32, torch.int64, torch.bool) if op.supports_dtype(t, "cpu"))
				each = ((s for s in op.sample_inputs("cpu", t) if torch.is_tensor(s.input)) for t in dtypes)
				if samples := [s for some in each for s in itertools.islice(some, arguments.samples)]:
					counts.update(outcomes(op, samples, Path(folder, "model.engine")))
	print(dict(counts))


if __name__ == "__main__":
	main()
