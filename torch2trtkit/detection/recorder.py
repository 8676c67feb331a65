"""Records the detectors' calls while PyTorch runs a model that holds them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from ..artifact.vectors import Arrays, Case
from ..errors import ExportError
from ..modules.detection.results import trimmed
from ..spec.nms import NmsSpec
from .candidates import examine_call
from .nested import NestedDetectors, Tensors
from .repeats import joined


@contextmanager
def recording(
	detectors: NestedDetectors, specs: Sequence[NmsSpec], case: Case, run_again: Callable[[], Arrays]
) -> Iterator[None]:
	"""Adds to the case that the block runs its detectors' padded results and candidates, and its `replay`."""
	calls = []

	def record(detector: Any, images: Any, stock: Any) -> list[Tensors]:
		results, found = examine_call(detector, images, stock)
		calls.append(joined(found))
		return results

	with detectors.answered_by(record):
		yield
	if len(calls) != len(specs):
		raise ExportError(
			f"the model calls a detector {len(calls)} times on {case}, but its graph has {len(specs)} calls.",
			*(spec.line for spec in specs),
			remedy="Remove any call whose result is not used.",
		)
	for spec, (outputs, candidates) in zip(specs, calls):
		case.expected.update({name: outputs[role] for role, name in spec.roles.items()})
		case.candidates.update({f"{spec.name}.{stage}": table for stage, table in candidates.items()})
	case.replay = partial(_replay, detectors, specs, run_again)


def _replay(
	detectors: NestedDetectors, specs: Sequence[NmsSpec], run_again: Callable[[], Arrays], outputs: Arrays
) -> Arrays:
	remaining = iter(specs)

	def answer(detector: Any, images: Any, stock: Any) -> list[Tensors]:
		spec = next(remaining)
		assert spec.detector is not None
		results = []
		for number, image in enumerate(images):
			rows = {role: np.array(outputs[name][number : number + 1]) for role, name in spec.roles.items()}
			padded = {role: torch.from_numpy(array).to(image.device) for role, array in rows.items()}
			results += trimmed(padded, spec.detector.keys, image.shape[1:])
		return results

	with detectors.answered_by(answer):
		return run_again()
