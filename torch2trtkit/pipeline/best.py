"""precision="best": builds each precision that can run here, times it, and keeps the fastest that passes."""

import shutil
from collections.abc import Callable
from dataclasses import replace

from ..artifact.files import Files
from ..backend import client
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..backend.process import Unreachable
from ..errors import ExportError
from ..passes.quantized import is_quantized
from .results import Results
from .speed import usual_case
from .variant import Variant


def require_gpu(reason: str | None) -> None:
	"""Raises if there is a `reason` why no engine can run here, as "best" must time its candidates."""
	if reason:
		raise ExportError(
			f'precision="best" times its candidates, and no engine can run here: {reason}.',
			remedy='Export on the GPU that will run the engine, or name a precision, such as "fp16".',
		)


def fastest(
	results: Results, files: Files, builder: Environment, options: BuildOptions, engine: Callable[[Variant], Results]
) -> Results:
	"""Returns the fastest variant, whose files end up as `files`. `engine` builds and verifies one, or raises."""
	quantized = is_quantized(results.converted.graph)
	lines = []
	errors = []
	timed = usual_case(results.converted).renamed(results.converted.names)
	best: tuple[float, Results] | None = None
	for precision in results.target.offers(builder.compute_capability):
		if precision.is_quantized and (quantized or not results.settings.can_calibrate):
			why = "the model has its own quantization" if quantized else "it needs real `samples`"
			lines.append(f"{precision}: left out, as {why}")
			continue
		own = replace(files, main=files.main.parent.with_name(precision.name) / files.main.name)
		own.main.parent.mkdir()
		try:
			variant = Variant(results, precision, own, tf32=options.tf32)
			if not variant.is_reduced:
				lines.append(f"{precision}: no layer passes in it")
				continue
			candidate = engine(variant)
			assert candidate.built is not None
			if not candidate.built.not_run:
				inputs = (0, timed.inputs)
				median = client.time(own.main, builder, inputs, candidate.built.capturable, options)["latency_ms"][
					"median"
				]
		except Unreachable:
			raise
		except ExportError as error:
			errors.append(error)
			lines.append(f"{precision}: {error.what}")
			continue
		else:
			require_gpu(candidate.built.not_run)
			lines.append(f"{precision}: {median:.3f} ms")
			if best is None or median < best[0]:
				best = median, candidate
				for role, path in files.by_role().items():
					path.unlink(missing_ok=True)
					if own.by_role()[role].exists():
						own.by_role()[role].replace(path)
		finally:
			shutil.rmtree(own.main.parent)
	if best is None:
		raise errors[0]
	return replace(best[1], candidates=lines)
