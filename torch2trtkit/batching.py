"""Whether a server may join requests into one batch. If it may not and does, each client gets a wrong result."""

from __future__ import annotations

from collections.abc import Sequence

from .files import Files
from .manifest import Manifest
from .onnx_file import Session
from .verify.compare import difference
from .verify.vectors import Case


def batch_limit(files: Files, manifest: Manifest, cases: Sequence[Case]) -> tuple[int, str | None]:
    """The largest batch, or 0 and the reason."""
    space = manifest.space
    axis, *others = dict.fromkeys(spec.shape[0] if spec.shape else None for spec in space.inputs)
    if others or not isinstance(axis, str) or any(index for _, index in space.places(axis)):
        return 0, "the inputs do not share one dynamic first axis"
    ranges = sorted(profile[axis] for profile in space.profiles)
    reached = 0
    for low, _, high in ranges:
        if low > reached + 1 or space.multiples[axis] > 1:
            return 0, "the profiles do not hold every batch size from 1 up"
        reached = max(reached, high)
    if len({str([(r.min, r.max) for name, r in profile.items() if name != axis]) for profile in space.profiles}) > 1:
        return 0, "the profiles differ in more than the batch size"
    if not cases:
        return 0, "there are no test vectors to show that the items of a batch are independent"
    for case in cases:
        for name, array in case.expected.items():
            if array.shape[:1] != (_items(case),):
                return 0, f"the first axis of {name} is not the batch"
    return (0, problem) if (problem := _mixing(files, manifest, cases)) else (reached, None)


def _items(case: Case) -> int:
    return len(next(iter(case.inputs.values())))


def _mixing(files: Files, manifest: Manifest, cases: Sequence[Case]) -> str | None:
    """Runs the ends of two small batches on their own."""
    report = manifest.report
    session = Session(files.onnx, manifest.outputs, report.nms, rounded=report.precision not in ("fp32", "fp16"))
    for case in sorted((case for case in cases if _items(case) > 1), key=_items)[:2]:
        together = session.run(case.inputs)
        for item in (slice(0, 1), slice(-1, None)):
            alone = session.run({name: array[item] for name, array in case.inputs.items()})
            for name, array in together.items():
                error = difference(array[item], alone[name])[0]
                if error is None or error > report.tolerance:
                    return f"{name} of one item depends on the others in its batch"
    return None
