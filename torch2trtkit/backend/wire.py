"""What travels between an export and its worker: lines of JSON, of which those with "bytes" are followed by as many."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from typing import IO, Any

HELLO = b"torch2trtkit worker\n"
"""Whatever comes before this line was printed by a shell or a wrapper."""
BEAT = 2.0
"""Seconds between signs of life. A connection that is cut, and not closed, shows only in their absence."""
_PIECE = 256 * 1024


class Wire:
    """Any thread may send. One receives."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._lock = threading.Lock()
        self._heard = False
        self._unanswered = 0

    def send_raw(self, data: bytes) -> None:
        with self._lock:
            self._outgoing.write(data)
            self._outgoing.flush()

    def send(self, **message: Any) -> None:
        self.send_raw(json.dumps(message).encode() + b"\n")

    def send_file(self, name: str, path: str) -> None:
        """The last piece is empty."""
        with open(path, "rb") as file:
            while True:
                piece = file.read(_PIECE)
                self.send_raw(json.dumps({"file": name, "bytes": len(piece)}).encode() + b"\n" + piece)
                if not piece:
                    return

    def messages(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Ends with the stream, even in the middle of a message."""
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
        """Call once a beat. Beats are counted, and not the clock, so that a machine's sleep is no silence."""
        self._unanswered = 0 if self._heard else self._unanswered + 1
        self._heard = False
        return self._unanswered * BEAT
