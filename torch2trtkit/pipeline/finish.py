"""The stages after the float32 graph: precision, build, and the check of the engine."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.ownership import require_build_files
from ..artifact.vectors import ENGINE
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..backend.progress import say
from ..compare.outputs import require_match
from ..engine.build import build_plan, run_piece
from ..engine.cache import EngineCache
from ..errors import ExportError, VerificationError
from ..spec.targets import Target
from ..verify.by_node import name_the_node
from ..verify.engine import run_engine
from . import best
from .prepared import Prepared
from .variant import Variant

_BUILDS = 3
"""The most engines that one precision gets."""


def require_possible(precision: str, builder: Environment, target: Target, options: BuildOptions) -> None:
    """Before any slow work."""
    require_build_files(options)
    if precision == "best":
        best.require_gpu(builder.conflict(builder))
    else:
        target.require(precision, builder.gpu, builder.compute_capability)
    if options.refittable and builder.gpu is None:
        raise ExportError(
            f"{builder.library} needs a GPU to build a refittable engine, and there is none.",
            remedy="Build on the GPU with `python`, or leave `refittable` out.",
        )


def finish(prepared: Prepared, files: Files, builder: Environment, options: BuildOptions) -> Manifest:
    """Leaves all the files of the export in `files`."""
    engine = partial(_engine, builder=builder, options=options)
    if prepared.request.precision == "best":
        manifest = best.fastest(prepared, files, builder, options, engine)
    else:
        manifest = engine(variant := Variant(prepared, prepared.request.precision, files, tf32=options.tf32))
        variant.warn_unless_reduced(depth=5)
    manifest.seal(files)
    return manifest


def _engine(variant: Variant, builder: Environment, options: BuildOptions) -> Manifest:
    """Builds the variant and, where it can run, checks it. After a miss it is built again with more kept exact."""
    cases = variant.prepared.cases
    scorer = variant.prepared.scorer
    builds = 0
    cache = EngineCache(builder, options)
    while True:
        graph, manifest = variant.write()
        settings = replace(options, tf32=False) if variant.needs_exact_fp32 else options
        build_plan(graph, variant.files, manifest, builder, settings, cache)
        if manifest.report.not_run:
            return manifest
        try:
            run_engine(variant.files, manifest, cases, options)
            require_match(cases, manifest.report)
            if scorer:
                scorer.require(cases, ENGINE, manifest.report)
            cache.passed()
            return manifest
        except VerificationError as error:
            if manifest.report.origin == "refit":
                cache.stop_refitting()
                variant.note("the refitted engine missed its tolerance, so it was built anew")
                continue
            builds += 1
            miss = ExportError(f"Build {builds} of at most {_BUILDS} failed its check: {error.what}", *error.evidence)
            say(str(miss), options.progress)
            if builds == _BUILDS or not variant.tighten(manifest.report, last=builds == _BUILDS - 1):
                cache.forget()
                if variant.prepared.request.precision != "best":  # which goes on to its next candidate
                    folder = None if options.reproducer is None else Path(options.reproducer)
                    name_the_node(error, graph, cases, partial(run_piece, manifest, settings), options.bisect, folder)
                raise
        except ExportError:
            cache.forget()
            raise
