"""Shows progress on standard error: a bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Callable, Optional, TextIO

Update = Callable[[Optional[Sequence[Any]]], None]
"""Takes (phase, steps done, steps in all), or None when only time has passed."""

LINE_INTERVAL = 15.0
"""Seconds between plain lines."""


def silent(step: Sequence[Any] | None) -> None:
	"""Ignores a progress update."""


def say(text: str, enabled: bool) -> None:
	"""Prints a line on standard error, if progress is enabled."""
	if enabled and sys.stderr is not None:
		print(text, file=sys.stderr, flush=True)


@contextmanager
def display(title: str, enabled: bool) -> Iterator[Update]:
	"""Shows progress under `title` while the block runs, and yields the function that updates it."""
	if not enabled or sys.stderr is None:
		yield silent
	else:
		with (_bar if sys.stderr.isatty() else _lines)(title, sys.stderr) as update:
			yield update


@contextmanager
def _bar(title: str, stream: TextIO) -> Iterator[Update]:
	from rich.console import Console
	from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

	columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
	with Progress(*columns, console=Console(file=stream), transient=True, redirect_stdout=False) as bar:
		task = bar.add_task(title, total=None)  # pulses until TensorRT reports steps, which 8.x never does

		def update(step: Sequence[Any] | None) -> None:
			if step:
				bar.update(task, description=f"{title}: {step[0]}", completed=step[1], total=step[2])

		yield update


@contextmanager
def _lines(title: str, stream: TextIO) -> Iterator[Update]:
	start = printed = time.monotonic()
	latest = ""

	def update(step: Sequence[Any] | None) -> None:
		nonlocal printed, latest
		if step:
			latest = f"{step[0]} {step[1]}/{'?' if step[2] is None else step[2]}, "
		if time.monotonic() - printed >= LINE_INTERVAL:
			printed = time.monotonic()
			print(f"{title}: {latest}{printed - start:.0f} s", file=stream, flush=True)

	print(title, file=stream, flush=True)
	yield update
	if printed > start:
		print(f"{title}: done in {time.monotonic() - start:.0f} s", file=stream, flush=True)
