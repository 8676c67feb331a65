"""What each stage of an export returns, and the manifest that is made from those at the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from ..artifact.manifest import Manifest
from ..artifact.report import NO_TF32, Check, Report, Speed
from ..artifact.vectors import ENGINE, Case
from ..compare.criteria import Criteria, FamilyJudge
from ..engine.build import Built
from ..inputs.settings import Settings
from ..precision.baseline import Baseline
from ..spec.nms import NmsSpec
from ..spec.precisions import NumberFormat
from ..spec.shapes import ShapeSpace, TensorSpec
from ..spec.state import StateSpec
from ..spec.targets import Target
from .stopwatch import Stopwatch, reporting


@dataclass(frozen=True)
class Opset:
	"""The opset that a graph is written at, and why."""

	number: int
	ir_version: int
	reason: str


@dataclass(frozen=True)
class Converted:
	"""A model or an ONNX file as a graph for the target, with its interface and its test cases."""

	graph: ir.Model
	opset: Opset
	space: ShapeSpace
	outputs: tuple[TensorSpec, ...]
	signature: dict[str, Any]
	result: dict[str, Any]
	own: NumberFormat
	"""The lowest precision in the model itself."""
	cases: list[Case] = field(default_factory=list)
	real: slice = field(default_factory=lambda: slice(0))
	"""The cases that a metric is applied to: the user's samples, or the example if there are none."""
	state: tuple[StateSpec, ...] = ()
	nms: Sequence[NmsSpec] = ()
	judge: FamilyJudge | None = None
	swapped: Sequence[str] = ()
	source: str | None = None
	repairs: Sequence[str] = ()
	notes: Sequence[str] = ()
	names: Mapping[str, str] = field(default_factory=dict)
	"""The names that tensors get in the files, by the default names that they have until then."""


@dataclass(frozen=True)
class Tuned:
	"""The graph in one precision, as it passed on the CPU."""

	graph: ir.Model
	precision: NumberFormat
	opset: Opset
	tolerance: float
	exact_fp32: bool = False
	"""Whether the build must not use TF32."""
	metric: str | None = None
	checks: Sequence[Check] = ()
	scores: Mapping[str, float] = field(default_factory=dict)
	layers: Mapping[str, int] = field(default_factory=dict)
	kept_fp32: Sequence[str] = ()
	not_quantized: Sequence[str] = ()
	notes: Sequence[str] = ()
	truncated: Mapping[str, str] = field(default_factory=dict)
	"""As in the manifest."""


@dataclass(frozen=True)
class Verdict:
	"""The engine's comparisons, and its score under the user's metric."""

	checks: Sequence[Check]
	score: float | None = None


@dataclass(frozen=True)
class Results:
	"""What the stages have returned so far. Each stage's caller makes a new one with its result added."""

	settings: Settings
	target: Target
	stopwatch: Stopwatch
	converted: Converted
	baseline: Baseline | None = None
	checks: Sequence[Check] = ()
	"""The checks of the float32 graph."""
	stored: Tuned | None = None
	"""Set where the graph has its precision already, as that of an earlier export does."""
	tuned: Tuned | None = None
	built: Built | None = None
	latency_profile: bool = False
	verdict: Verdict | None = None
	speed: Speed | None = None
	candidates: Sequence[str] = ()
	notes: Sequence[str] = ()
	"""The notes on the export as a whole."""

	def criteria(self) -> Criteria:
		"""Returns what the tuned graph and its engine are judged by."""
		assert self.baseline is not None and self.tuned is not None
		return replace(self.baseline.criteria, precision=self.tuned.precision, tolerance=self.tuned.tolerance)

	def manifest(self) -> Manifest:
		"""Returns the export's manifest, without the checksums of its files."""
		converted = self.converted
		built = self.built
		return Manifest(
			"verified" if self.verdict else "built" if built else "onnx",
			converted.space,
			converted.outputs,
			converted.signature,
			converted.result,
			self.report(),
			built_with=built.builder if built else None,
			capturable=bool(built and built.capturable),
			state=converted.state,
			checked_integers=built.checked_integers if built else None,
			latency_profile=self.latency_profile,
			truncated=dict(self.tuned.truncated) if self.tuned else {},
		)

	def report(self, failed: Sequence[Check] = ()) -> Report:
		"""Returns the report on the stages so far, with the checks of one that `failed`."""
		converted = self.converted
		settings = self.settings
		tuned = self.tuned or Tuned(
			converted.graph,
			settings.precision,
			converted.opset,
			settings.tolerance_for(converted.own, settings.precision),
			metric=settings.metric_name,
		)
		verdict = self.verdict or Verdict(())
		notes = [*converted.notes, *tuned.notes, *[NO_TF32] * tuned.exact_fp32]
		notes += [*(self.built.notes if self.built else ()), *self.notes]
		shapes = converted.space.summary()
		if self.latency_profile:
			shapes.append(f"{converted.space.with_latency_profile().summary()[-1]} also has a profile of its own")
		return Report(
			target=str(self.target),
			precision=tuned.precision.name,
			opset=tuned.opset.number,
			ir_version=tuned.opset.ir_version,
			opset_reason=tuned.opset.reason,
			tolerance=tuned.tolerance,
			shapes=shapes,
			checks=[*self.checks, *tuned.checks, *verdict.checks, *failed],
			kept_fp32=list(tuned.kept_fp32),
			notes=list(dict.fromkeys(notes)),
			not_run=self.built.not_run if self.built else None,
			seconds=dict(self.stopwatch.seconds),
			swapped=list(converted.swapped),
			nms=list(converted.nms),
			detector=converted.judge.record if converted.judge else None,
			layers=dict(tuned.layers),
			not_quantized=list(tuned.not_quantized),
			metric=tuned.metric,
			scores={**tuned.scores, **({} if verdict.score is None else {ENGINE: verdict.score})},
			candidates=list(self.candidates),
			origin=self.built.origin if self.built else None,
			source=converted.source,
			repairs=list(converted.repairs),
			speed=self.speed,
		)

	def reporting(self) -> AbstractContextManager[None]:
		"""Returns a context manager that gives a `VerificationError` from the next stage its report."""
		return reporting(self.report)

	def noting(self, *notes: str) -> Results:
		"""Returns these results with more notes."""
		return replace(self, notes=[*self.notes, *notes])
