"""Goes through the batches of `map`, starting each before the results of earlier ones are taken."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ..errors import ExportError

Result = TypeVar("Result")
Start = Callable[[Any], Callable[[], Result]]
"""Starts the work on a batch, and returns a function that waits for its result."""


def results_in_order(start: Start[Result], batches: Iterable[Any], ahead: int) -> Iterator[Result]:
	"""Yields the result of each batch, with up to `ahead` later ones started. An error is raised in its turn."""
	pending: deque[Callable[[], Result]] = deque()
	source = iter(batches)
	failure: Exception | None = None
	number = 0
	more = True
	while more or pending:
		while more and len(pending) <= ahead:
			try:
				batch = next(source)
				with _in_batch(number + len(pending)):
					pending.append(start(batch))
			except Exception as error:
				failure = None if isinstance(error, StopIteration) else error
				more = False
		if pending:
			with _in_batch(number):
				result = pending.popleft()()
			yield result
			number += 1
	if failure is not None:
		raise failure


@contextmanager
def _in_batch(number: int) -> Iterator[None]:
	try:
		yield
	except ExportError as error:
		error.add(f"in batch {number}")
		raise
