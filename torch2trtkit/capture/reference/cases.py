"""Runs the user's own model at each planned point."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np
import torch

from ...artifact.vectors import PYTORCH, Arrays, Case
from ...errors import ExportError, summarize
from ...inputs.examples import Examples, Tensors
from ...inputs.maker import InputMaker
from ...inputs.plan import Point, plan
from ...provenance import source
from ...spec import nesting
from ...spec.nms import NmsSpec
from ...torch_compat.eager import ordered_ties
from .. import Captured
from ..model import borrowed
from ..state.stateful import StatefulSignature
from ..swapped import Swapped
from .recorder import NmsRecorder
from .steps import sequence_case


def reference_cases(swapped: Swapped, examples: Examples, captured: Captured, nms: Sequence[NmsSpec]) -> list[Case]:
    """Runs the user's model at each planned size, and returns the test cases with its outputs.

    The reference is the model without replacements, but for what only a call of NMS inside one of them can give.
    """
    model = swapped.original
    space = captured.space
    maker = InputMaker(examples.inputs, space)
    stateful = examples.signature if isinstance(examples.signature, StatefulSignature) else None
    devices = {name: stateful.device if stateful else tensor.device for name, tensor in examples.inputs[0].items()}
    cases: list[Case] = []
    points = plan(space, examples.shapes, captured.edges)

    def placed(case: Case) -> Tensors:
        return {name: torch.tensor(array, device=devices[name]) for name, array in case.inputs.items()}

    def run(point: Point, inputs: Tensors) -> Case:
        """With state, that which the case before has left: the state at export is often all zeros."""
        if stateful is None:
            return run_on(point, inputs)
        with suppress(ExportError):
            if cases:
                left = {name: torch.from_numpy(cases[-1].expected[out]) for out, name in stateful.carried.items()}
                return run_on(point, inputs | left)
        return run_on(point, inputs | stateful.initial)

    def run_on(point: Point, inputs: Tensors) -> Case:
        case = Case(point.name, point.profile, _arrays(inputs), clue=_clue(point, points[0], captured))
        try:
            with NmsRecorder(nms) if nms else nullcontext() as recorder:
                value, state = examples.signature.run(model, placed(case))
        except Exception as error:
            raise ExportError(
                f"the model fails in PyTorch on {case}.",
                source.of_exception(error, model),
                summarize(error),
                case.clue,
                remedy="Narrow `dynamic_axes` to the sizes that the model takes, tie equal axes by name, "
                "or state a stride with Axis(..., multiple_of=n).",
            ) from error
        try:
            case.outputs[PYTORCH] = _arrays(nesting.flatten(captured.trace.result, value, "output", {}) | state)
        except ExportError as error:
            raise ExportError(f"the model's result changes its form on {case}.", str(error), case.clue) from None
        if recorder is not None and recorder.complete:
            recorder.store(case)
        return case

    def run_unvaried(point: Point, number: int) -> Case:
        try:
            return run(point, maker.resized(space.shapes(point.sizes), number))
        except ExportError:
            with suppress(ExportError):
                return run(point, maker.filled(space.shapes(point.sizes), number))
            raise

    def step(number: int) -> Tensors:
        return (
            maker.varied(examples.shapes[0], number) if varies and number else maker.resized(examples.shapes[0], number)
        )

    varies = True
    with borrowed(model, on_cpu=bool(stateful and stateful.on_cpu)), ordered_ties():
        for number, point in enumerate(points):
            if point.example is not None:
                cases.append(run(point, examples.inputs[point.example]))
                continue
            shapes = space.shapes(point.sizes)
            try:
                case = run(point, maker.varied(shapes, number))
            except ExportError:
                case = None
            # The values may have had a structure that varying them broke.
            valid = case is not None and not any(np.isnan(array).any() for array in case.outputs[PYTORCH].values())
            cases.append(case if case and valid else run_unvaried(point, number))
            varies &= valid
    if stateful and stateful.carried:
        with ordered_ties():
            cases.append(sequence_case(model, stateful, step, partial(run_on, points[0])))
    for case in cases:
        if nms and not case.candidates:
            with swapped.applied() as root, NmsRecorder(nms) as recorder:
                examples.signature.call(root, placed(case))
            recorder.store(case)
    return cases


def _arrays(tensors: dict[str, torch.Tensor]) -> Arrays:
    return {name: np.array(tensor.numpy(force=True), order="C") for name, tensor in tensors.items()}


def _clue(point: Point, example: Point, captured: Captured) -> str:
    space = captured.space
    lines = [
        f"{space.describe(axis)} is {size} here and {example.sizes[axis]} in the example"
        for axis, size in point.sizes.items()
        if size != example.sizes[axis]
    ]
    failing = [
        failing.guard for failing in captured.failing_guards if not failing.guard.holds(space.shapes(point.sizes))
    ]
    suspects: Sequence[object] = [guard for guard in failing if guard.by_model] or failing
    return "\n".join([*lines, *list(dict.fromkeys(map(str, suspects)))[:3]])
