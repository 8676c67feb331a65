"""The worker's end of the connection. The process ends when the connection does, and its files go with it."""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any, NoReturn

from ..errors import ExportError, summarize
from . import wire

_CLEANUP = "import shutil, sys; sys.stdin.buffer.read(); shutil.rmtree(sys.argv[1], True)"


class ParentConnection:
	"""Takes over the worker's standard input and output to receive one request and to send its answer."""

	def __init__(self) -> None:
		# Libraries print to standard output, and on Windows some cannot load while standard input is being read.
		self.wire = wire.Wire(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
		os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
		os.dup2(2, 1)
		self._folder: str | None = None
		self._wanted: list[str] = []
		self._silence_limit: float | None = None
		self._requests: queue.Queue[dict[str, Any] | OSError] = queue.Queue()
		self.wire.send_raw(b"\n" + wire.HELLO)
		for job in (self._listen, self._exit_on_silence, self._send_heartbeats):
			threading.Thread(target=job, daemon=True).start()

	def request(self) -> dict[str, Any]:
		"""Waits for the request and its files, and returns it with paths that this process can open."""
		message = self._requests.get()
		try:
			if isinstance(message, OSError):
				raise message
			self._wanted = message["wanted"]
			return {key: self._resolved(value) for key, value in message["request"].items()}
		except OSError as error:
			raise ExportError(
				"the Python that has TensorRT could not write to its temporary folder.",
				summarize(error),
				remedy="Free space there, or set TMPDIR in that command. A read-only container needs --tmpfs /tmp.",
			) from None

	def write(self, line: str) -> None:
		"""Sends a line of TensorRT's log to the parent at once, so that it outlasts a crash."""
		self.wire.send(log=line)

	def finish(self, **answer: Any) -> NoReturn:
		"""Sends the answer, after the files that were asked for if it is a result, and ends the process."""
		with contextlib.suppress(OSError):
			for name in self._wanted if "result" in answer else ():
				if os.path.isfile(self._path(name)):
					self.wire.send_file(name, self._path(name))
			if self._folder:
				shutil.rmtree(self._folder, ignore_errors=True)
			self.wire.send(**answer)
			sys.stdout.flush()
		os._exit(0)  # TensorRT's destructors can crash or hang at interpreter exit

	def _resolved(self, value: Any) -> Any:
		if isinstance(value, list):
			return list(map(self._resolved, value))
		return self._path(value["$file"]) if isinstance(value, dict) and list(value) == ["$file"] else value

	def _path(self, name: str) -> str:
		if self._folder is None:
			self._folder = tempfile.mkdtemp(prefix="torch2trtkit-")
			# A process that is killed removes nothing. This one does so when its pipe closes.
			self._cleanup = subprocess.Popen(
				[sys.executable, "-S", "-c", _CLEANUP, self._folder],
				stdin=subprocess.PIPE,
				stdout=subprocess.DEVNULL,
				stderr=subprocess.DEVNULL,
				start_new_session=True,
			)
		path = os.path.join(self._folder, *name.split("/"))
		os.makedirs(os.path.dirname(path), exist_ok=True)
		return path

	def _listen(self) -> None:
		try:
			for message, piece in self.wire.messages():
				self._silence_limit = message.get("silence_limit", self._silence_limit)
				if "request" in message:
					self._requests.put(message)
				elif "file" in message:
					try:
						with open(self._path(message["file"]), "ab") as file:
							file.write(piece)
					except OSError as error:
						self._requests.put(error)
		finally:
			os._exit(1)

	def _exit_on_silence(self) -> None:
		"""Ends the process once the parent has been silent for too long.

		It has a thread of its own, as sending a heartbeat blocks once the other side has stopped reading.
		"""
		while self.wire.silence() <= (self._silence_limit or float("inf")):
			time.sleep(wire.HEARTBEAT)
		os._exit(1)

	def _send_heartbeats(self) -> None:
		with contextlib.suppress(OSError):
			while True:
				time.sleep(wire.HEARTBEAT)
				self.wire.send()
