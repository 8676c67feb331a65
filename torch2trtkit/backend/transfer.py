"""The files of a request, for a worker that may be on another machine."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

from .wire import Wire


@dataclass(frozen=True)
class File:
	"""Stands for a path in a request, or in a list there. The worker gets a path that it can open."""

	path: str | os.PathLike[str]
	read: bool = True
	written: bool = False
	essential: bool = True
	"""If not, it may be absent, and a failure to copy it is no error."""


class Transfer:
	"""Copies a request's files to the worker and its results back, unless the file system is `shared`.

	Only files that the request names are written, and only once the worker has succeeded.
	"""

	def __init__(self, request: Mapping[str, Any], *, shared: bool) -> None:
		self._shared = shared
		self._files: dict[str, File] = {}
		self._failed: set[str] = set()
		self._folders: dict[str, int] = {}
		self._arriving: dict[str, IO[bytes]] = {}
		self._request = {key: self._named(value) for key, value in request.items()}

	def _named(self, value: Any) -> Any:
		if isinstance(value, list):
			return list(map(self._named, value))
		if not isinstance(value, File):
			return value
		path = os.path.abspath(value.path)
		if self._shared:
			return path
		folder, name = os.path.split(path)  # neighbours stay neighbours, as an ONNX file and its weights must
		name = f"{self._folders.setdefault(folder, len(self._folders))}/{name}"
		self._files[name] = value
		return {"$file": name}

	def send(self, wire: Wire) -> None:
		"""Sends the files that the worker reads, and then the request."""
		for name, file in self._files.items():
			if file.read and (file.essential or (os.path.isfile(file.path) and os.access(file.path, os.R_OK))):
				wire.send_file(name, os.fspath(file.path))
		wire.send(request=self._request, wanted=[name for name, file in self._files.items() if file.written])

	def receive(self, name: str, piece: bytes) -> None:
		"""Appends a piece of a file from the worker to a temporary file beside its destination."""
		file = self._files[name]
		if not file.written:
			raise KeyError(name)
		with self._tolerating(name):
			if name not in self._arriving:
				os.makedirs(os.path.dirname(os.path.abspath(file.path)), exist_ok=True)
				self._arriving[name] = open(f"{os.fspath(file.path)}.{uuid.uuid4().hex[:8]}.partial", "xb")  # noqa: SIM115
			self._arriving[name].write(piece)

	def keep(self) -> None:
		"""Moves the files that were received to their destinations."""
		for name, partial in self._arriving.items():
			if name not in self._failed:
				with self._tolerating(name):
					partial.close()
					os.replace(partial.name, self._files[name].path)

	def discard(self) -> None:
		"""Deletes the temporary files that `keep` has not moved."""
		for partial in self._arriving.values():
			with contextlib.suppress(OSError):
				partial.close()
			with contextlib.suppress(OSError):
				os.unlink(partial.name)

	@contextlib.contextmanager
	def _tolerating(self, name: str) -> Iterator[None]:
		try:
			yield
		except OSError:
			if self._files[name].essential:
				raise
			self._failed.add(name)
