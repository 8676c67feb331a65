"""What surrounds the stages of an export: their times, and the report that an error carries."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..artifact.report import Check, Report
from ..errors import VerificationError


class Stopwatch:
    """Adds up the seconds that each stage takes."""

    def __init__(self, seconds: Mapping[str, float] | None = None) -> None:
        self.seconds = dict(seconds or {})

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Counts the time of the block toward `stage`."""
        start = time.perf_counter()
        yield
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - start, 2)


@contextmanager
def reporting(report_with: Callable[[Sequence[Check]], Report]) -> Iterator[None]:
    """Gives a `VerificationError` from the block its report, made with the checks of the stage that failed."""
    try:
        yield
    except VerificationError as error:
        if not hasattr(error, "report"):
            error.report = report_with(error.checks)
        raise
