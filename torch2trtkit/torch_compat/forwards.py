"""Patches the `forward` of other libraries' classes."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest import mock


@contextmanager
def forwards_redirected(kinds: Iterable[Any], instead: Callable[..., Any]) -> Iterator[None]:
	"""Sends this thread's calls of these classes' `forward` to `instead(module, its_forward, *args, **kwargs)`."""
	thread = threading.current_thread()

	def redirected(stock: Any) -> Any:
		@wraps(stock)
		def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
			own = partial(stock, self)
			return instead(self, own, *args, **kwargs) if threading.current_thread() is thread else own(*args, **kwargs)

		return forward

	with ExitStack() as stack:
		for kind in kinds:
			stack.enter_context(mock.patch.object(kind, "forward", redirected(kind.forward)))
		yield
