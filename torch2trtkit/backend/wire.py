"""The messages between an export and its worker. Each is a line of JSON, and raw bytes follow if it has "bytes"."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from typing import IO, Any

HELLO = b"torch2trtkit worker\n"
"""Whatever comes before this line was printed by a shell or a wrapper."""
HEARTBEAT = 2.0
"""Seconds between signs of life. A connection that is cut, and not closed, shows only in their absence."""
_PIECE = 256 * 1024


class Wire:
	"""Sends and receives messages over a pair of byte streams. Any thread may send, and only one may receive."""

	def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
		self._incoming = incoming
		self._outgoing = outgoing
		self._lock = threading.Lock()
		self._heard = False
		self._unanswered = 0

	def send_raw(self, data: bytes) -> None:
		"""Writes and flushes `data`, with no other thread's bytes in between."""
		with self._lock:
			self._outgoing.write(data)
			self._outgoing.flush()

	def send(self, **message: Any) -> None:
		"""Sends the keywords as one message. An empty message is a heartbeat."""
		self.send_raw(json.dumps(message).encode() + b"\n")

	def send_file(self, name: str, path: str) -> None:
		"""Sends the file at `path` under `name`, in pieces. The last piece is empty."""
		with open(path, "rb") as file:
			while True:
				piece = file.read(_PIECE)
				self.send_raw(json.dumps({"file": name, "bytes": len(piece)}).encode() + b"\n" + piece)
				if not piece:
					return

	def messages(self) -> Iterator[tuple[dict[str, Any], bytes]]:
		"""Yields each message with the bytes that follow it, until the stream ends. A partial one is dropped."""
		for line in self._incoming:
			if not line.endswith(b"\n"):
				return
			message = json.loads(line)
			piece = self._incoming.read(message.get("bytes", 0))
			if len(piece) < message.get("bytes", 0):
				return
			self._heard = True
			yield message, piece

	def silence(self) -> float:
		"""Returns the seconds since the last message came. It must be called once a heartbeat.

		It counts its calls and does not read the clock, so that a machine's sleep is no silence.
		"""
		self._unanswered = 0 if self._heard else self._unanswered + 1
		self._heard = False
		return self._unanswered * HEARTBEAT
