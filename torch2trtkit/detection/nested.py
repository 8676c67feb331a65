"""A model's calls of torchvision's detectors: traced as placeholders, which `splice` fills, and recorded in PyTorch."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..artifact.vectors import Arrays, Case
from ..errors import ExportError
from ..modules.detection import is_detector
from ..modules.detection.detectors import Detector
from ..modules.detection.padded import PaddedDetector, pasted
from ..modules.detection.replace import STOCK, has_stock_forward
from ..modules.detection.results import trimmed
from ..operators.rewrites.rules import Context, is_fixed, rewrite, same
from ..provenance import source
from ..spec.nms import NmsSpec
from ..torch_compat.forwards import forwards_redirected
from ..torch_compat.modules import forward_hooks, has_hooks
from ..torch_compat.symbols import free_unbacked_symbols
from .candidates import examine_call
from .repeats import joined
from .trace import detector_replacements

Tensors = dict[str, Tensor]
Answer = Callable[[Any, Any, Callable[..., Any]], list[Tensors]]
"""Stands for a detector's forward. It takes the detector, the images, and torchvision's own forward."""

torch.library.define("torch2trtkit::detect", "(Tensor[] images, Tensor[] like, str path, str keys) -> Tensor[]")
torch.library.register_fake("torch2trtkit::detect", lambda _, like, *names: [one.new_empty(one.shape) for one in like])


@rewrite(torch.ops.torch2trtkit.detect.default)
def _placeholder(context: Context, images: Sequence[Tensor], like: Sequence[Tensor], path: str, keys: str) -> Any:
	"""Becomes the node that stands for a plugin, with the range of each size of the images."""
	ranges = [[context.bounds.between(size) for size in batch.shape] for batch in images]
	return torch.ops.torch2trtkit.plugin(images, like, json.dumps({"detector": path, "keys": keys, "ranges": ranges}))


class NestedDetectors:
	"""The detectors among a model's modules, by path."""

	def __init__(self, model: nn.Module) -> None:
		self.modules = {path: module for path, module in model.named_modules() if is_detector(module)}
		# A trace may see a proxy of a module, which shares its attributes.
		self._paths = {id(vars(module)): path for path, module in self.modules.items()}
		self._settings = {path: _settings(module) for path, module in self.modules.items()}
		self._irreplaceable: dict[str, ExportError] = {}
		"""Why a detector is traced as torchvision wrote it, which can work only for images of a fixed size."""

	@contextmanager
	def answered_by(self, answer: Answer) -> Iterator[None]:
		"""Sends the calls of the detectors that the export replaces to `answer`."""

		def forward(detector: Any, stock: Any, images: Any, targets: Any = None) -> Any:
			path = self._paths.get(id(vars(detector)))
			if path is None or path in self._irreplaceable:
				return stock(images, targets)
			if not isinstance(detector, Detector):
				return answer(detector, images, stock)
			calls = [images] if isinstance(images, Tensor) else [[image] for image in images]  # it pads no list
			return [found for call in calls for found in answer(detector, call, stock)]

		with forwards_redirected([*STOCK, Detector], forward):
			yield

	@contextmanager
	def as_placeholders(self) -> Iterator[None]:
		"""Makes each call of a detector in a trace a placeholder."""

		def padded(module: Any, stock: Any, images: Tensor) -> Tensors:
			detector = module.detector
			is_stock = has_stock_forward(detector) and not has_hooks(detector)
			return (is_stock and isinstance(images, Tensor) and self._padded(detector, images)) or stock(images)

		try:
			with self.answered_by(self._listed), forwards_redirected([PaddedDetector], padded):
				yield
		except ExportError as error:
			for why in self._irreplaceable.values():
				raise ExportError(why.what, *why.evidence, *error.evidence, remedy=why.remedy) from error.__cause__
			if error.what.startswith("axis 0"):
				error.add("A list of images has a fixed length. modules.PaddedDetector takes a dynamic batch whole.")
			raise

	def _listed(self, detector: Any, images: Any, stock: Any) -> list[Tensors]:
		if not (padded := self._padded(detector, images)):
			return stock(images)
		if not is_fixed(padded["count"].shape[0]):
			raise ExportError(
				"a detector returns a list with an item for each image, so the number of images cannot be dynamic.",
				source.describe(source.model_stack()),
				remedy="Call modules.PaddedDetector(detector), which returns tensors, or keep that axis fixed.",
			)
		results = []
		for number, count in enumerate(padded.pop("count")):
			found = {key: value[number] for key, value in padded.items()}
			if "masks" in found and not isinstance(images, Tensor):
				found["masks"] = pasted(found["masks"], found["boxes"], images[number].shape[1:])
			rows = (torch.arange(len(found["boxes"]), device=count.device) < count).nonzero()[:, 0]
			results.append({key: value.index_select(0, rows) for key, value in found.items()})
		return results

	def _padded(self, detector: Any, images: Any) -> Tensors | None:
		"""Traces a placeholder, if it can stand for the call. The masks of a list are not pasted yet."""
		path = self._paths.get(id(vars(detector)))
		if path is None or not torch.compiler.is_exporting() or not (batches := _batches(images)):
			return None
		try:
			self._require_replaceable(path, detector, batches)
		except ExportError as error:
			self._irreplaceable[path] = error
			if is_fixed(*(size for batch in batches for size in batch.shape)):
				return None
			raise ExportError(error.what, source.describe(source.model_stack())) from None
		if free_unbacked_symbols([batch.shape for batch in batches]):
			raise ExportError(
				"the size or the number of a detector's images depends on a tensor's values.",
				source.describe(source.model_stack()),
				"torch 2.11 takes any crop of a dynamic side for that.",
				remedy="Resize them to a fixed size and number first, as roi_align does.",
			)
		like = _outputs_like(detector, batches)
		padded = dict(zip(like, torch.ops.torch2trtkit.detect(batches, [*like.values()], path, " ".join(like))))
		if "masks" in padded and isinstance(images, Tensor):
			padded["masks"] = pasted(padded["masks"], padded["boxes"], images.shape[2:])
		return padded

	def _require_replaceable(self, path: str, detector: Any, batches: Sequence[Tensor]) -> None:
		detector_replacements(self.modules[path], (batch.dtype for batch in batches))
		for name, part in list(detector.named_modules(prefix=path))[1:]:
			if any(not str(hook.__module__).startswith("torch.") for hook in forward_hooks(part)):
				raise ExportError(
					f"{name} has a forward hook, and a detector is captured apart from the model around it.",
					remedy="Remove the hook, or call that part yourself.",
				)
		if changed := [key for key, value in _settings(detector).items() if self._settings[path].get(key) != value]:
			raise ExportError(f"the model sets its detector's {changed[0]} in a call.", remedy="Set it in __init__.")


def _settings(detector: nn.Module) -> dict[str, Any]:
	parts = (detector, *(part for name, part in detector.named_children() if name in ("transform", "rpn", "roi_heads")))
	return {
		f"{type(part).__name__}.{name}": value
		for part in parts
		for name, value in vars(part).items()
		if type(value) in (int, float, tuple)
	}


def _batches(images: Any) -> list[Tensor]:
	"""One batch if the images are known to have one size, and else a batch for each."""
	if isinstance(images, Tensor):
		return [images]
	if images and all(all(map(same, image.shape, images[0].shape)) for image in images):
		return [torch.stack(list(images))]
	return [image[None] for image in images]


def _outputs_like(detector: Any, batches: Sequence[Tensor]) -> Tensors:
	"""Tensors with the shapes and types of the padded results. The graph drops what is computed here."""
	heads = getattr(detector, "roi_heads", detector)
	count = sum(batch.shape[0] for batch in batches)

	def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
		return batches[0].new_zeros(count, heads.detections_per_img, *shape, dtype=dtype)

	def maps(part: str) -> torch.Size:
		pool, head, predictor = (getattr(heads, f"{part}_{name}") for name in ("roi_pool", "head", "predictor"))
		return predictor(head(batches[0].new_zeros(2, detector.backbone.out_channels, *pool.output_size))).shape

	like = {"count": batches[0].new_zeros(count, 1, dtype=torch.int32), "boxes": zeros(4)}
	if heads is detector:
		return like | {"scores": zeros(), "labels": zeros(dtype=torch.int64)}
	like |= {"labels": zeros(dtype=torch.int64), "scores": zeros()}
	if heads.has_mask():
		like["masks"] = zeros(*maps("mask")[2:])
	if heads.has_keypoint():
		like |= {"keypoints": zeros(points := maps("keypoint")[1], 3), "keypoints_scores": zeros(points)}
	return like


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
