"""Reads and writes videos, with OpenCV."""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import torch
from PIL import Image
from torch import Tensor

from .errors import InputError
from .pictures import as_frame

_WRITTEN = (".avi", ".mkv", ".mov", ".mp4")


class Video:
	"""A video to read, and its copy at `output`, which has the same frame rate and no sound."""

	def __init__(self, source: Path, output: Path) -> None:
		if output.suffix.lower() not in _WRITTEN:
			raise InputError(f"{output} must end in one of {', '.join(_WRITTEN)}.")
		self._source = source
		self._output = output
		self._capture = cv2.VideoCapture(str(source.absolute()), cv2.CAP_FFMPEG)
		self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # a phone stores its frames unturned
		self._writer = cv2.VideoWriter()

	def read(self) -> Iterator[Tensor]:
		"""Yields the frames upright, as [1, H, W, 3]."""
		count = 0
		while (read := self._capture.read())[0]:
			count += 1
			yield torch.from_numpy(read[1])[None]
		if not count:
			raise InputError(f"cannot read the video {self._source}: it is damaged, or OpenCV lacks its codec.")
		if count < 0.9 * (stated := self._capture.get(cv2.CAP_PROP_FRAME_COUNT)):  # which may be an estimate
			print(f"warning: {self._source} may be cut short: it gave {count} of {stated:.0f} frames.", file=sys.stderr)

	def write(self, picture: Image.Image) -> None:
		"""Adds a frame to the copy."""
		if not self._writer.isOpened():
			self._output.parent.mkdir(parents=True, exist_ok=True)
			settings = cv2.VideoWriter.fourcc(*"mp4v"), self._capture.get(cv2.CAP_PROP_FPS), picture.size
			if not self._writer.open(str(self._output.absolute()), cv2.CAP_FFMPEG, *settings):
				raise InputError(f"cannot write the video {self._output}. Pass another --output.")
		self._writer.write(as_frame(picture)[0].numpy())

	def close(self) -> None:
		"""Finishes the copy."""
		self._capture.release()
		self._writer.release()
