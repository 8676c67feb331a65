"""What an export did and measured."""

from dataclasses import dataclass, field

from ..errors import VerificationError, printable
from ..spec.detector import DetectorSpec
from ..spec.nms import NmsSpec

NO_TF32 = "some layers are float32 for their accuracy, so the build must not use TF32"
BUILD_THERE = "build it there with: "
"""The stored formats have these two facts only as notes."""
ON_EXACT_PATH = " on the exact path"
"""What the name of a case gets when it is run on the form whose NMS has no limits."""
_REUSED = {"cache": "the engine is from the cache", "refit": "an engine from the cache was refitted to these weights"}


@dataclass(frozen=True)
class Check:
	"""One output of one test input, compared between two runners."""

	pair: tuple[str, str]
	case: str
	output: str
	tolerance: float
	error: float | None
	"""The smallest tolerance that passes, or None where none would."""
	detail: str = ""

	@property
	def passed(self) -> bool:
		"""Whether the error is within the tolerance."""
		return self.error is not None and self.error <= self.tolerance


@dataclass(frozen=True)
class Speed:
	"""The median time of a call of the engine and of the eager model, with the inputs on the GPU."""

	at: str
	"""The first input and its shape."""
	gpu: str | None
	engine_ms: float
	pytorch_ms: float | None = None

	def __str__(self) -> str:
		text = f"{self.engine_ms:.3f} ms for {self.at} on the {self.gpu or 'GPU'}"
		if self.pytorch_ms is None or self.engine_ms <= 0:
			return f"{text}; PyTorch was not timed"
		ratio = round(self.pytorch_ms / self.engine_ms, 1)
		verdict = f"{ratio} times as fast as" if ratio > 1 else "NO FASTER than"
		return f"{text}, {verdict} PyTorch's {self.pytorch_ms:.3f} ms"


@dataclass(frozen=True)
class Report:
	"""What an export did and measured. It is made once, from the results of the stages, and stored in the manifest."""

	target: str
	precision: str
	opset: int
	ir_version: int
	opset_reason: str
	tolerance: float = 0.0
	"""What the end result is held to. Earlier stages with less rounding are held to less."""
	shapes: list[str] = field(default_factory=list)
	checks: list[Check] = field(default_factory=list)
	kept_fp32: list[str] = field(default_factory=list)
	"""The model lines that a reduced precision left in fp32, each with its reason."""
	notes: list[str] = field(default_factory=list)
	not_run: str | None = None
	"""Why the engine has not been run."""
	seconds: dict[str, float] = field(default_factory=dict)
	swapped: list[str] = field(default_factory=list)
	"""The modules that were replaced for the export."""
	nms: list[NmsSpec] = field(default_factory=list)
	"""Each call of `modules.NMS`, and the form that it was written in."""
	detector: DetectorSpec | None = None
	"""Set for one of torchvision's detectors."""
	layers: dict[str, int] = field(default_factory=dict)
	"""How many convolutions and matrix products are in each precision, unless the export is fp32."""
	not_quantized: list[str] = field(default_factory=list)
	"""The layers that fell back from int8 or fp8 to fp16, the most sensitive first."""
	metric: str | None = None
	"""The user's metric and its bound. Integers may then differ, and their error is the share that does."""
	scores: dict[str, float] = field(default_factory=dict)
	"""The metric's value for each runner."""
	candidates: list[str] = field(default_factory=list)
	"""What "best" tried, each with its time or the reason that it has none."""
	origin: str | None = None
	"""Where the engine came from: "build", "cache" or "refit"."""
	source: str | None = None
	"""The name of the ONNX file that `build_engine` was given, and what wrote it."""
	repairs: list[str] = field(default_factory=list)
	"""What was changed in that file's graph."""
	speed: Speed | None = None
	"""Measured where the export verified the engine."""

	@property
	def failures(self) -> list[Check]:
		"""The checks that did not pass."""
		return [check for check in self.checks if not check.passed]

	@property
	def proves_only_exact_engine(self) -> bool:
		"""Whether the main engine hit a limit of NMS on every test input with detections, and so was not compared."""
		cases = [check.case for check in self.checks if "engine" in check.pair]
		return bool(cases) and all(ON_EXACT_PATH in case for case in cases)

	@property
	def forbids_tf32(self) -> bool:
		"""Whether a new build of a stored export must not use TF32."""
		return NO_TF32 in self.notes

	@property
	def lasting_notes(self) -> list[str]:
		"""The notes of a stored export that do not say how to build it."""
		return [note for note in self.notes if note != NO_TF32 and not note.startswith(BUILD_THERE)]

	def error(self, what: str, *evidence: str | None, remedy: str | None = None) -> VerificationError:
		"""Returns a `VerificationError` that carries this report."""
		error = VerificationError(what, *evidence, remedy=remedy)
		error.report = self
		return error

	def rows(self) -> list[tuple[str, str]]:
		"""Returns the report as (label, text) rows for `table`."""
		rows = [
			*([("source", self.source)] if self.source else []),
			("target", f"{self.target}, {self.precision}"),
			("opset", f"{self.opset}, IR {self.ir_version}: {self.opset_reason}"),
			*(("shapes", line) for line in self.shapes),
			*(("repaired", line) for line in self.repairs),
			*(("swapped", line) for line in self.swapped[:3]),
			*([("swapped", f"{len(self.swapped) - 3} more, listed in report.swapped")] if self.swapped[3:] else []),
			*(("NMS", str(spec)) for spec in (*self.nms, self.detector) if spec),
		]
		for pair in dict.fromkeys(check.pair for check in self.checks):
			checks = [check for check in self.checks if check.pair == pair]
			worst = max(check.error or 0 for check in checks)
			verdict = "" if all(check.passed for check in checks) else "FAILED, "
			figures = f"error {worst:.1e} (tolerance {checks[0].tolerance:g})"
			rows.append(("check", f"{' vs '.join(pair)}: {verdict}{figures}, {len({c.case for c in checks})} inputs"))
		if self.proves_only_exact_engine:
			rows.append(("NMS", "every input with detections hit a limit, so only the slow, exact engine is verified"))
		if self.metric:
			scores = ", ".join(f"{runner} {score:.4g}" for runner, score in self.scores.items())
			rows.append(("metric", f"{self.metric}: {scores}"))
		rows.extend(("tried", line) for line in self.candidates)
		if self.layers:
			rows.append(("layers", ", ".join(f"{count} in {name}" for name, count in self.layers.items())))
		if self.not_quantized:
			rows.append(("fell back", f"{len(self.not_quantized)} layers, listed in report.not_quantized"))
		if self.kept_fp32:
			rows.append(("in fp32", f"{len(self.kept_fp32)} places, listed in report.kept_fp32"))
		if self.origin in _REUSED:
			rows.append(("reused", _REUSED[self.origin]))
		if self.speed:
			rows.append(("speed", str(self.speed)))
		if self.not_run:
			rows.append(("not run", self.not_run))
		rows.extend(("note", note) for note in self.notes)
		rows.append(("time", ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in self.seconds.items())))
		return rows

	def __str__(self) -> str:
		return table(self.rows())


def table(rows: list[tuple[str, str]]) -> str:
	"""Formats (label, text) rows as two aligned columns."""
	width = max(len(label) for label, _ in rows)
	return "\n".join(f"{label:{width}}  {printable(text)}" for label, text in rows)
