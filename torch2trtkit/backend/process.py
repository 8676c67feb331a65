"""Runs one request in a worker process, and turns every way in which that can end into a result or an error."""

from __future__ import annotations

import contextlib
import os
import queue
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from typing import IO, Any

from ..errors import ExportError, summarize
from . import launch, wire
from .builder import LESS_MEMORY
from .options import BuildOptions, python_words
from .progress import Update, silent
from .transfer import Transfer

SILENCE_LIMIT = 120.0
"""The seconds of silence after which either side takes the other for gone, if they may be on two machines."""
_SSH_FAILED = 255
_CHECK = "Check --python, or BuildOptions(python=...)."


class TimedOut(ExportError):
	"""Raised when the worker was stopped at the time limit of `BuildOptions`."""


class Unreachable(ExportError):
	"""Raised when the worker could not be started, or the connection to it was lost. A retry would fail too."""


def ask(request: Mapping[str, Any], options: BuildOptions, update: Update = silent) -> Any:
	"""Starts a worker, sends it `request`, and returns its result or raises its error.

	`request` may hold `File`s. TensorRT's log is added to the file at its key "log".
	"""
	name = shlex.join(python_words(options.python))
	transfer = Transfer(
		{**request, "plugins": [os.fspath(path) for path in options.plugins]}, shared=options.python is None
	)
	with tempfile.TemporaryFile() as printed, open(request.get("log", os.devnull), "ab", buffering=0) as log:
		try:
			process = subprocess.Popen(
				launch.command(options), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=printed
			)
		except OSError as error:
			raise Unreachable(f"could not start {name}: {error.strerror}.", remedy=_CHECK) from None
		connection = _WorkerConnection(process, transfer, log, None if options.python is None else SILENCE_LIMIT)
		try:
			answer = connection.answer(options.time_limit, update, name)
			if answer is None:
				with contextlib.suppress(subprocess.TimeoutExpired):
					process.wait(10)
				raise _ending(process.returncode, _tail(printed), name, started=connection.started.is_set())
			if "result" in answer:
				transfer.keep()
		finally:
			connection.end()
			transfer.discard()
	if "error" in answer:
		what, evidence, remedy = answer["error"]
		raise ExportError(what, *evidence, remedy=remedy)
	return answer["result"]


class _WorkerConnection:
	"""The parent's end of the connection to a worker. Threads read and write, as either can block for good."""

	def __init__(
		self, process: subprocess.Popen[bytes], transfer: Transfer, log: IO[bytes], silence_limit: float | None
	) -> None:
		assert process.stdin is not None and process.stdout is not None
		self._process = process
		self._stdin = process.stdin
		self._stdout = process.stdout
		self._transfer = transfer
		self._log = log
		self._silence_limit = silence_limit
		self._wire = wire.Wire(process.stdout, process.stdin)
		self.started = threading.Event()
		self._over = threading.Event()
		self._messages: queue.Queue[tuple[dict[str, Any], bytes] | Exception | None] = queue.Queue(64)
		self._writer = threading.Thread(target=self._write, daemon=True)

	def answer(self, limit: float | None, update: Update, name: str) -> dict[str, Any] | None:
		"""Sends the request, handles files, log and progress, and returns the worker's answer.

		Returns None if the worker ended without one. Raises after `limit` seconds, or if the connection is lost.
		"""
		self._writer.start()
		threading.Thread(target=self._read, daemon=True).start()
		start = beat = time.monotonic()
		while limit is None or time.monotonic() - start < limit:
			if self._silence_limit and self.started.is_set() and time.monotonic() - beat >= wire.HEARTBEAT:
				beat = time.monotonic()
				if self._wire.silence() > self._silence_limit:
					raise Unreachable(
						f"the connection to {name} was lost: nothing came for {self._silence_limit:g} s.",
						remedy="Check that machine and the network, and run it again.",
					)
			try:
				item = self._messages.get(timeout=0.25)
			except queue.Empty:
				update(None)
				continue
			if item is None:
				return None
			if isinstance(item, Exception):
				raise Unreachable(f"the exchange with {name} failed.", summarize(item), remedy=_CHECK)
			message, piece = item
			if message.keys() & {"result", "error"}:
				return message
			if "file" in message:
				self._transfer.receive(message["file"], piece)
			elif "log" in message:
				with contextlib.suppress(OSError):  # a full disk is no reason to stop the build
					self._log.write(message["log"].encode(errors="replace"))
			update(message.get("progress"))
		raise TimedOut(
			f"TensorRT was stopped at its time limit of {limit:g} s.",
			remedy="Raise --time-limit or BuildOptions(time_limit=...), or lower the optimization level.",
		)

	def end(self) -> None:
		"""Stops the worker and the threads.

		Its input is closed first. That stops a worker behind a wrapper such as `docker run`, which a kill would leave.
		"""
		self._over.set()
		if self._silence_limit and self.started.is_set():
			with contextlib.suppress(subprocess.TimeoutExpired):
				self._process.wait(2)
		self._process.kill()
		self._process.wait()
		if self._writer.is_alive():
			self._writer.join(2)

	def _put(self, item: tuple[dict[str, Any], bytes] | Exception | None) -> None:
		while not self._over.is_set():
			with contextlib.suppress(queue.Full):
				return self._messages.put(item, timeout=0.25)

	def _read(self) -> None:
		try:
			with self._stdout:
				if wire.HELLO in self._stdout:
					self.started.set()
					for item in self._wire.messages():
						self._put(item)
			self._put(None)
		except Exception as error:
			self._put(error)

	def _write(self) -> None:
		try:
			self._wire.send_raw(launch.program())
			while not self.started.wait(0.05):
				if self._over.is_set():
					return
			self._wire.send(silence_limit=self._silence_limit)
			self._transfer.send(self._wire)
			while not self._over.wait(wire.HEARTBEAT):
				self._wire.send()
		except OSError as error:
			if error.filename:  # otherwise the worker has ended, which the reader reports
				self._put(error)
		finally:
			with contextlib.suppress(OSError):
				self._stdin.close()


def _tail(printed: IO[bytes]) -> list[str]:
	printed.seek(max(printed.seek(0, os.SEEK_END) - 16000, 0))
	tail = [line[:300] for line in printed.read().decode(errors="replace").splitlines() if line.strip()]
	# Drop the Python stack that follows a fatal error; the lines before it hold the cause.
	fatal = next((number for number, line in enumerate(tail) if _is_fatal(line)), len(tail))
	return tail[: fatal + 1][-8:]


def _is_fatal(line: str) -> bool:
	return line.startswith(("Fatal Python error", "Windows fatal exception"))


def _ending(status: int | None, tail: list[str], name: str, *, started: bool) -> ExportError:
	if status == launch.TERMINAL and not started:
		return Unreachable(f"{name} gives Python a terminal.", remedy="Take -t out of that command; docker needs -i.")
	if not started:
		return Unreachable(
			f"could not start a Python with {name}: it ended with exit status {status}.",
			*tail,
			remedy="The command must work by itself, end in a Python of 3.8 or later, and pass standard input on "
			"with no terminal: docker needs -i, and not -t.",
		)
	carrier_killed = (status or 0) < 0 and "python" not in os.path.basename(shlex.split(name)[0])
	if (carrier_killed or status in (_SSH_FAILED, None)) and not any(map(_is_fatal, tail)):
		return Unreachable(
			f"the connection to {name} was lost, or the process there was killed.",
			*tail,
			remedy="Check the network and that machine's free memory, and run it again.",
		)
	# A shell or a container reports a signal as 128 more than its number.
	signals = {code: known.name for known in signal.Signals for code in (-int(known), 128 + int(known))}
	cause = {**signals, 137: "SIGKILL"}.get(status or 0, f"exit status {status}")
	if cause == "SIGKILL" or any("bad_alloc" in line for line in tail):
		what = f"TensorRT's process was ended by {cause}, most likely because memory ran out."
		return ExportError(what, *tail, remedy=LESS_MEMORY)
	return ExportError(
		f"TensorRT's process crashed with {cause}.",
		*tail,
		remedy="Rewrite the line above, if there is one. Otherwise check that the driver, CUDA and TensorRT versions "
		"belong together, or try another optimization_level.",
	)
