"""Chooses the TensorRT that builds, and builds a checked ONNX file with it."""

from __future__ import annotations

import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.report import Report
from ..artifact.vectors import Arrays, Case
from ..backend import client
from ..backend.builder import NOT_BUILT
from ..backend.library import CLASSIC, INSTALL, RTX, Environment
from ..backend.options import BuildOptions
from ..backend.process import TimedOut, Unreachable
from ..errors import ExportError
from ..graph.onnx_file import save_onnx
from ..graph.wide_integers import inputs_read_as_numbers
from ..passes import plugins
from ..passes.narrow import value_types
from ..passes.quantized import is_quantized
from ..passes.sizes import has_sizes_from_data
from ..passes.unfuse import unfuse
from ..provenance import source
from ..spec import targets
from ..spec.targets import Target
from ..verify.bisection import Bisection
from .cache import EngineCache

_READS_BACK = {"If", "Loop", "NonMaxSuppression", "NonZero"}
"""Operators that make the host wait for a value from the GPU, which a CUDA graph cannot do."""


class _Unplaced(ExportError):
    """TensorRT's builder gave up, and named no node."""


def choose_builder(name: str | None, options: BuildOptions) -> tuple[Environment, Target]:
    """The installed TensorRT that builds for the target `name`. With no name, classic TensorRT comes before RTX."""
    if not isinstance(options, BuildOptions):
        raise ExportError(f"`build` is a {type(options).__name__}.", remedy="Pass torch2trtkit.BuildOptions(...).")
    wanted = None if name is None else targets.find(name)
    problems = []
    for package in (CLASSIC, RTX):
        try:
            builder = client.probe(package, options)
            target = targets.installed(builder.target, builder.version)
        except (TimedOut, Unreachable):
            raise
        except ExportError as error:
            problems.append("\n  ".join([error.what, *error.evidence]))
            continue
        if wanted and not wanted.admits(target):
            problems.append(f"{builder.library} builds engines only for itself")
        elif not target.buildable:
            problems.append(f"{builder.library} is too old to build with; export_onnx writes a file for its trtexec")
        elif builder.gpu is None and not target.rtx:
            problems.append(f"{builder.library} needs an NVIDIA GPU to build, and there is none")
        else:
            return builder, target
    raise ExportError(
        f"no TensorRT {'in that Python' if options.python else 'here'} can build{f' for {wanted}' if wanted else ''}.",
        *dict.fromkeys(problems),
        remedy=f"{INSTALL} Or use export_onnx, which needs neither, and build on the target machine.",
    )


def default_target() -> Target:
    """The TensorRT that would build here, or else one that is here but too old to."""
    with suppress(ExportError):
        return choose_builder(None, BuildOptions())[1]
    with suppress(ExportError):
        if not (installed := targets.find(client.probe(CLASSIC, BuildOptions()).target)).buildable:
            return installed
    return targets.find(targets.DEFAULT)


def trtexec_command(graph: ir.Model, files: Files, manifest: Manifest, target: Target, *, exact: bool = False) -> str:
    """Builds the first profile, as the trtexec of an old TensorRT takes only one."""
    space = manifest.space
    name = files.onnx.name
    words = ["trtexec", f"--onnx={name}", f"--saveEngine={files.onnx.stem}.engine", *target.trtexec_flags]
    dynamic = {input_name for axis in space.axes for input_name, _ in space.places(axis)}
    for which in ("min", "opt", "max") if dynamic else ():
        shapes = space.shapes(space.corner(0, which)).items()
        listed = ",".join(f"{key}:{'x'.join(map(str, shape))}" for key, shape in shapes if key in dynamic)
        words.append(f"--{which}Shapes={listed}")
    # In an int8 graph no type says what must stay float32, so --fp16 would take that too.
    half = manifest.report.precision == "fp16" or (
        manifest.report.precision == "int8" and not manifest.report.kept_fp32
    )
    flags = {"--fp16": half, "--int8": is_quantized(graph), "--noTF32": exact and target.tf32}
    return shlex.join(words + [flag for flag, wanted in flags.items() if wanted])


def build_plan(
    graph: ir.Model, files: Files, manifest: Manifest, builder: Environment, options: BuildOptions, cache: EngineCache
) -> None:
    """Writes the engine, and records in `manifest` who built it and whether it can run here."""
    report = manifest.report
    with report.timed("build"):
        try:
            result = _build(graph, files, manifest.space.corners(), report, builder, options, cache)
        except _Unplaced as error:
            with suppress(Exception):  # which must not hide the failure
                error.add(_first_unbuildable(graph, manifest, builder, options))
            raise ExportError(error.what, *error.evidence, remedy=error.remedy) from None
    manifest.status = "built"
    manifest.built_with = builder
    manifest.checked_integers = tuple(inputs_read_as_numbers(graph))
    manifest.capturable = not waits_for_the_gpu(graph)
    report.notes += result["notes"]
    report.not_run = result["cannot_run"]
    report.origin = result["origin"]


def waits_for_the_gpu(graph: ir.Model) -> bool:
    return has_sizes_from_data(graph) or any(node.op_type in _READS_BACK for node in graph.graph.all_nodes())


def _first_unbuildable(graph: ir.Model, manifest: Manifest, builder: Environment, options: BuildOptions) -> str | None:
    def fails(part: ir.Model) -> bool | None:
        with TemporaryDirectory(prefix="torch2trtkit-") as folder:
            try:
                _build_piece(part, Path(folder), manifest.space.corners(), manifest.report, builder, options)
            except ExportError as error:
                return isinstance(error, _Unplaced) or None
        return False

    bisection = Bisection(graph, graph.graph.outputs)
    place = bisection.narrow(fails, options.bisect)
    if bisection.good:
        return f"Parts of the graph were built, and the failure begins {place}"
    return f"No part of the graph was built. If the cause is in the model, it is {place}" if options.bisect else None


def _build_piece(
    graph: ir.Model, folder: Path, profiles: list[Any], report: Report, builder: Environment, options: BuildOptions
) -> Path:
    save_onnx(graph, files := Files(folder / "piece.engine", has_engine=True))
    _build(graph, files, profiles, report, builder, replace(options, log=folder / "piece.log"))
    return files.main


def run_piece(
    manifest: Manifest, options: BuildOptions, graph: ir.Model, case: Case, whole_inputs: bool, folder: Path
) -> Arrays:
    """Builds a part of an export's graph as the export was built, and runs it."""
    builder = manifest.built_with
    profiles = manifest.space.corners() if whole_inputs else [{}]
    assert builder is not None
    engine = _build_piece(graph, folder, profiles, manifest.report, builder, options)
    return client.run(engine, builder, [(case.profile, case.inputs)], options)[0]


def _build(
    graph: ir.Model,
    files: Files,
    profiles: list[Any],
    report: Report,
    builder: Environment,
    options: BuildOptions,
    cache: EngineCache | None = None,
) -> dict[str, Any]:
    strongly_typed = targets.find(builder.target).strongly_typed
    with TemporaryDirectory(dir=files.main.parent) as folder:
        given = plugins.for_tensorrt(graph)
        parsed = files
        if report.detector and not strongly_typed:
            unfuse(given := given.clone())
        if given is not graph:
            save_onnx(given, parsed := Files(Path(folder, files.onnx.name), has_engine=False))
        job = {
            "engine": str(files.main),
            "onnx": str(parsed.onnx),
            "weights": str(parsed.weights) if parsed.weights.exists() else None,
            "profiles": profiles,
            "strongly_typed": strongly_typed,
            "is_fp32": None if strongly_typed else value_types(given),
            "int8_flag": not strongly_typed and is_quantized(given),
            "has_boxes": report.detector is not None or any(spec.form == "plain" for spec in report.nms),
        }
        try:
            return cache.obtain(given, job, options) if cache else client.build(builder, job, options)
        except Unreachable:
            raise
        except ExportError as error:
            lines = source.of_message(given.graph, "\n".join([error.what, *error.evidence]))
            kind = _Unplaced if not lines and error.what.endswith(NOT_BUILT) else ExportError
            raise kind(error.what, lines, *error.evidence, remedy=error.remedy) from None
