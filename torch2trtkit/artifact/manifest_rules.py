"""What the parts of a manifest must have in common, beyond their types."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field

from ..backend.library import CLASSIC, RTX
from ..spec.nms import ROLES
from ..spec.precisions import FORMATS
from ..spec.shapes import BFLOAT16, DTYPES, MODEL_DTYPES, ShapeSpace, TensorSpec

if TYPE_CHECKING:
	from .manifest import Manifest
	from .vectors import Case

_DTYPES = (*DTYPES, "int8", "int16")
_LARGEST_SIZE = 2**31 - 1
Constant = bool | int | float | str | None


class _ConstantLayout(BaseModel):
	kind: Literal["constant"]
	value: Constant


class _TensorLayout(BaseModel):
	kind: Literal["tensor"]
	name: str


class _NumberLayout(BaseModel):
	kind: Literal["number"]
	name: str
	dtype: Literal["int64", "float32", "bool"]


class _ContainerLayout(BaseModel):
	kind: Literal["list", "tuple", "mapping", "dataclass"]
	items: list[_Layout]
	keys: list[str | int] = []
	class_name: str = Field("", alias="class")


class _EmptyTensor(BaseModel):
	dtype: str
	shape: list[Annotated[int, Field(ge=0, le=_LARGEST_SIZE)]] = Field(min_length=2)


class _CacheLayout(BaseModel):
	kind: Literal["cache"]
	items: list[_TensorLayout]
	argument: str | None = None
	tokens: str | None = None
	empty: list[_EmptyTensor] = []
	next: list[_TensorLayout] = []


_Layout = Annotated[
	_ConstantLayout | _TensorLayout | _NumberLayout | _ContainerLayout | _CacheLayout, Field(discriminator="kind")
]


class _Signature(BaseModel, extra="forbid", strict=True):
	positional: list[str]
	rest: str | None
	by_position: int
	defaults: dict[str, Constant]
	arguments: dict[str, _Layout]


class _Call(BaseModel):
	"""The parts that a `Manifest` keeps as JSON. See `nesting.Layout` and `Signature`."""

	signature: _Signature
	result: _Layout


def contradictions(manifest: Manifest) -> Iterator[str]:
	"""Yields what does not fit together in a manifest. Each rule relies on the earlier ones, so take only the first."""
	yield from _of_tensors([*manifest.space.inputs, *manifest.outputs])
	yield from _of_space(manifest.space)
	yield from _of_call(manifest)
	yield from _of_state(manifest)
	yield from _of_detections(manifest)
	built = manifest.built_with
	report = manifest.report
	if len({built is None, manifest.status == "onnx", "engine" not in manifest.files}) > 1:
		yield "`status`, `built_with` and `files` disagree on whether there is an engine"
	if manifest.latency_profile and not (built and manifest.space.axes):
		yield "only an engine with a dynamic axis can have a latency profile"
	if report.precision not in FORMATS:
		yield f"{report.precision!r} is not a precision"
	if built and built.package not in (CLASSIC, RTX):
		yield f"{built.package!r} is not a TensorRT package"
	if not all(0 <= limit < math.inf for limit in (report.tolerance, *(check.tolerance for check in report.checks))):
		yield "a tolerance is not a finite number, 0 or more"


def vector_mismatches(manifest: Manifest, cases: Sequence[Case]) -> Iterator[str]:
	"""Yields where a manifest contradicts its test vectors, which have the graph's own inputs and outputs."""
	space = manifest.space
	for case in cases:
		for specs, arrays in ((space.inputs, case.inputs), (manifest.outputs, case.expected)):
			stated = {spec.name: spec.dtype for spec in specs}
			if stated != (stored := {name: array.dtype.name for name, array in arrays.items()}):
				yield f"it lists {stated}, and they hold {stored}"
		unlisted = {key.partition(".")[0] for key in case.candidates} - {spec.name for spec in manifest.report.nms}
		if unlisted and not manifest.report.detector:
			yield f"it has no call of NMS and no detector for {sorted(unlisted)}"
		if case.profile >= len(space.profiles):
			yield f"it has no profile {case.profile}"
		for spec in space.inputs:
			allowed = [space.values(size, case.profile) if isinstance(size, str) else [size] for size in spec.shape]
			shape = case.inputs[spec.name].shape
			if len(shape) != len(allowed) or any(size not in sizes for size, sizes in zip(shape, allowed)):
				yield f"its shapes do not hold {case}"


def _of_tensors(specs: Sequence[TensorSpec]) -> Iterator[str]:
	names = [spec.name for spec in specs]
	if len(set(names)) < len(names):
		yield f"two tensors share a name among {names}"
	for spec in specs:
		if spec.dtype not in _DTYPES:
			yield f"{spec.name} has the dtype {spec.dtype!r}"
		if spec.model_dtype is not None and (spec.model_dtype, spec.dtype) != (BFLOAT16, "float32"):
			yield f"{spec.name} cannot hold {spec.model_dtype!r} as {spec.dtype}"
		if any(isinstance(size, int) and not 0 <= size <= _LARGEST_SIZE for size in spec.shape):
			yield f"{spec.name} has the shape {list(spec.shape)}"


def _of_space(space: ShapeSpace) -> Iterator[str]:
	axes = {size for spec in space.inputs for size in spec.shape if not isinstance(size, int)}
	if not space.profiles:
		yield "there is no profile"
	if not space.sums.keys() <= axes:
		yield f"the inputs do not have the axes {list(space.sums)}"
	axes -= space.sums.keys()
	for name, terms in space.sums.items():
		if not all(term in axes if isinstance(term, str) else 0 <= term <= _LARGEST_SIZE for term in terms):
			yield f"{name} is the sum of {list(terms)}"
	if set(space.multiples) != axes or any(set(profile) != axes for profile in space.profiles):
		yield "the inputs, the profiles and the multiples do not have the same dynamic axes"
	for profile in space.profiles:
		for axis, (low, usual, high) in profile.items():
			if not (0 <= low <= usual <= high <= _LARGEST_SIZE and space.multiples[axis] >= 1):
				yield f"{axis} has the range {[low, usual, high]} and the multiple {space.multiples[axis]}"


def _of_call(manifest: Manifest) -> Iterator[str]:
	call = _Call.model_validate({"signature": manifest.signature, "result": manifest.result}, strict=True)
	arguments = [part for layout in call.signature.arguments.values() for part in _parts(layout)]
	results = list(_parts(call.result))
	for part in (*arguments, *results):
		if not isinstance(part, _ContainerLayout):
			continue
		keyed = part.kind in ("mapping", "dataclass") or "keys" in part.model_fields_set
		if keyed and (
			"keys" not in part.model_fields_set or not len(set(part.keys)) == len(part.keys) == len(part.items)
		):
			yield f"a {part.kind} has {len(part.items)} items and the keys {part.keys}"
		if part.kind != "mapping" and not all(isinstance(key, str) for key in part.keys):
			yield f"a {part.kind} has the keys {part.keys}"

	given = sorted(part.name for part in arguments if isinstance(part, _TensorLayout | _NumberLayout))
	kept = [spec.input for spec in manifest.state if spec.kind == "attribute"]
	inputs = sorted(spec.name for spec in manifest.space.inputs if spec.name not in kept)
	if given != inputs:
		yield f"the arguments hold {given}, but the inputs are {inputs}"
	outputs = {spec.name: spec for spec in manifest.outputs}
	caches = {name: part for name, part in call.signature.arguments.items() if isinstance(part, _CacheLayout)}
	for name, cache in caches.items():
		results += cache.next
		is_empty = all(one.dtype in MODEL_DTYPES and not one.shape[-2] for one in cache.empty)
		tokens = call.signature.arguments.get(cache.tokens or "")
		is_whole = {"tokens", "empty", "next"} <= cache.model_fields_set and (not cache.tokens or tokens is not None)
		if not (is_whole and is_empty and len(cache.items) == len(cache.empty) == len(cache.next)):
			yield f"the parts of the cache {name} do not fit together"
	for part in results:
		if isinstance(part, _CacheLayout) and part.argument not in (None, *caches):
			yield f"the result holds the argument {part.argument}, which is no cache"
		if isinstance(part, _TensorLayout | _NumberLayout) and part.name not in outputs:
			yield f"the result holds {part.name}, but the outputs are {list(outputs)}"
		if isinstance(part, _NumberLayout) and outputs[part.name].shape:
			yield f"{part.name} is a number in the result, but has axes"


def _of_state(manifest: Manifest) -> Iterator[str]:
	inputs = {spec.name: spec for spec in manifest.space.inputs}
	outputs = {spec.name: spec for spec in manifest.outputs}
	for spec in manifest.state:
		if spec.input not in inputs or spec.output not in outputs:
			yield f"the state {spec.input} and its next value {spec.output} are not an input and an output"
		old = inputs[spec.input]
		new = outputs[spec.output]
		fits = old.dtype == new.dtype and len(old.shape) == len(new.shape)
		if (spec.kind != "replaced" and not fits) or (spec.kind == "attribute" and old.shape != new.shape):
			yield f"{spec.output} cannot be the next value of {spec.input}"


def _parts(layout: _Layout) -> Iterator[_Layout]:
	yield layout
	if isinstance(layout, _ContainerLayout | _CacheLayout):
		for item in layout.items:
			yield from _parts(item)


def _of_detections(manifest: Manifest) -> Iterator[str]:
	outputs = {spec.name: spec for spec in manifest.outputs}
	names = manifest.truncated
	if any(name not in outputs or not other.startswith(f"{name}.truncated") for name, other in names.items()):
		yield f"`truncated` is {names}, but the outputs are {list(outputs)}"
	for nms in manifest.report.nms:
		if nms.form not in ("plain", "plugin") or nms.max_candidates < 1:
			yield f"{nms.name} has the form {nms.form!r} and {nms.max_candidates} candidates"
		roles = set(nms.outputs)
		fit = roles >= {"count", *nms.detector.keys} if nms.detector else roles in (set(ROLES), set(ROLES[:4]))
		if not fit or len(set(nms.own_outputs)) < len(nms.own_outputs):
			yield f"{nms.name} has the outputs {nms.own_outputs} for {list(nms.outputs)}"
		if unknown := {*nms.own_outputs, *nms.dependents} - outputs.keys():
			yield f"{nms.name} refers to {sorted(unknown)}, but the outputs are {list(outputs)}"
		if nms.limit and (outputs[nms.limit].dtype, len(outputs[nms.limit].shape)) != ("int32", 1):
			yield f"{nms.limit} cannot be the limit of {nms.name}"
	if detector := manifest.report.detector:
		if [(spec.name, len(spec.shape)) for spec in manifest.space.inputs] != [(detector.name_of("images"), 4)]:
			yield "a detector's one input must be `images`, with four axes"
		keys = manifest.result.get("keys", [])
		named = manifest.result["kind"] == "mapping" and [*map(detector.name_of, keys)] == [
			i.get("name") for i in manifest.result["items"]
		]
		if not named or "boxes" not in detector.keys or not {"count", "limit", *detector.keys} <= set(keys):
			yield f"the result is not that of a detector with {detector.keys}"
		if (detector.proposal_iou_threshold is None) == (detector.name_of("proposals.boxes") in outputs):
			yield "the outputs are those of a detector with another number of stages"
