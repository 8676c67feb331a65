"""precision="best": builds each precision that can run here, times it, and keeps the fastest that passes."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import replace

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..backend import client
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..backend.process import Unreachable
from ..errors import ExportError
from ..passes.quantized import is_quantized
from ..precision import QUANTIZED
from .prepared import Prepared
from .variant import Variant


def require_gpu(reason: str | None) -> None:
    if reason:
        raise ExportError(
            f'precision="best" times its candidates, and no engine can run here: {reason}.',
            remedy='Export on the GPU that will run the engine, or name a precision, such as "fp16".',
        )


def fastest(
    prepared: Prepared, files: Files, builder: Environment, options: BuildOptions, engine: Callable[[Variant], Manifest]
) -> Manifest:
    """`engine` builds and verifies a variant, or raises. The winner's files end up as `files`."""
    space = prepared.manifest.space
    lines = []
    errors = []
    shapes = space.shapes(space.corner(0, "opt"))
    timed = next(case for case in prepared.cases if {n: a.shape for n, a in case.inputs.items()} == shapes)
    best: tuple[float, Manifest] | None = None
    for precision in prepared.target.offers(builder.compute_capability):
        if precision in QUANTIZED and (is_quantized(prepared.graph) or not prepared.request.can_calibrate):
            why = "the model has its own quantization" if is_quantized(prepared.graph) else "it needs real `samples`"
            lines.append(f"{precision}: left out, as {why}")
            continue
        own = replace(files, main=files.main.parent.with_name(precision) / files.main.name)
        own.main.parent.mkdir()
        try:
            variant = Variant(prepared, precision, own, tf32=options.tf32)
            if not variant.is_reduced:
                lines.append(f"{precision}: no layer passes in it")
                continue
            manifest = engine(variant)
            if not manifest.report.not_run:
                inputs = (0, timed.inputs)
                median = client.time(own.main, builder, inputs, manifest.capturable, options)["latency_ms"]["median"]
        except Unreachable:
            raise
        except ExportError as error:
            errors.append(error)
            lines.append(f"{precision}: {error.what}")
            continue
        else:
            require_gpu(manifest.report.not_run)
            lines.append(f"{precision}: {median:.3f} ms")
            if best is None or median < best[0]:
                best = median, manifest
                for role, path in files.by_role().items():
                    path.unlink(missing_ok=True)
                    if own.by_role()[role].exists():
                        own.by_role()[role].replace(path)
        finally:
            shutil.rmtree(own.main.parent)
    if best is None:
        raise errors[0]
    best[1].report.candidates = lines
    return best[1]
