"""Draws detections on a copy of a picture, of a folder of pictures, or of a video."""

import argparse
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from PIL import Image
from torch import Tensor

from .command import user_path
from .errors import InputError
from .files import visible_files
from .frames import Runner
from .pictures import IMAGES, as_frame, draw, open_image

VIDEOS = (".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv")


def parse_arguments(parser: argparse.ArgumentParser, out: Path, score: float) -> argparse.Namespace:
	"""Adds the arguments of a `detect` script, and reads the command line. By default the copy goes into `out`."""
	parser.add_argument("source", type=user_path, help="a picture, a folder of pictures, or a video")
	parser.add_argument("--output", type=user_path, help=f"default: {out / 'detections'}, with .png or .mp4 for a file")
	parser.add_argument("--score", type=float, default=score, help="the lowest to draw; default: %(default)s")
	arguments = parser.parse_args()
	suffix = "" if arguments.source.is_dir() else ".mp4" if arguments.source.suffix.lower() in VIDEOS else ".png"
	arguments.output = arguments.output or out / f"detections{suffix}"
	return arguments


def detect(runner: Runner, source: Path, output: Path, lowest: float) -> None:
	"""Draws the detections that score `lowest` or more on a copy at `output`, and prints the frames a second."""

	def run(frames: Iterable[Tensor], write: Callable[[Image.Image], None], *, lists: bool = False) -> None:
		start = time.perf_counter()
		counts = []
		for frame, found in runner.find(frames):
			found = [one for one in found if one.score >= lowest]
			write(draw(frame, found, runner.names))
			counts.append(len(found))
			for category, score, box in found if lists else ():
				print(f"{runner.names[category]} {score:.2f} at {[round(value) for value in box]}")
		if counts:
			rate = len(counts) / (time.perf_counter() - start)
			print(f"drew {sum(counts)} boxes in {output}")
			print(f"{rate:.1f} frames a second over {len(counts)}, with reading, drawing and writing")

	if not source.exists():
		raise InputError(f"there is no file or folder {source}.")
	_require_apart([source], [output])
	if source.is_dir():
		folder = _Folder(source, output)
		run(folder.read(), folder.write)
		if folder.unread:
			raise InputError(f"{folder.unread} of the pictures in {source} could not be read.")
	elif source.suffix.lower() in VIDEOS:
		from .video import Video  # pictures need no OpenCV

		with closing(Video(source, output)) as video:
			run(video.read(), video.write)
	elif source.suffix and source.suffix.lower() not in Image.registered_extensions():
		raise InputError(f"{source} is named as no picture that Pillow reads, and as no video: {', '.join(VIDEOS)}.")
	elif Image.registered_extensions().get(output.suffix.lower()) in Image.SAVE:
		run([as_frame(open_image(source))], lambda picture: _save(picture, output), lists=True)
	else:
		raise InputError(f"{output} must end in an image format, such as .jpg or .png.")


class _Folder:
	"""The pictures under a folder, whose copies get the same names under `output`."""

	def __init__(self, source: Path, output: Path) -> None:
		if output.resolve().is_relative_to(source.resolve()) or output.is_file():
			raise InputError(f"--output must be a folder outside {source}, which {output} is not.")
		files = visible_files(source)
		self._copies = {file: output / file.relative_to(source) for file in files if file.suffix.lower() in IMAGES}
		if others := sorted({file.suffix.lower() or file.name for file in files if file not in self._copies}):
			print(f"skipping {len(files) - len(self._copies)} files of other kinds: {', '.join(others)}")
		if not self._copies:
			raise InputError(f"there are no pictures in {source} that end in {', '.join(IMAGES)}.")
		_require_apart(self._copies, self._copies.values())
		self._pending: deque[Path] = deque()
		self.unread = 0

	def read(self) -> Iterator[Tensor]:
		for file, copy in self._copies.items():
			try:
				frame = as_frame(open_image(file))
			except InputError as error:
				print(f"warning: {error}", file=sys.stderr)
				self.unread += 1
			else:
				self._pending.append(copy)
				yield frame

	def write(self, picture: Image.Image) -> None:
		_save(picture, self._pending.popleft())


def _require_apart(sources: Iterable[Path], outputs: Iterable[Path]) -> None:
	"""Raises if an output is one of the sources, under any name."""
	read = {(path.stat().st_dev, path.stat().st_ino) for path in sources if path.exists()}
	for output in filter(Path.exists, outputs):
		if (output.stat().st_dev, output.stat().st_ino) in read:
			raise InputError(f"{output} is the input. Pass another --output.")


def _save(picture: Image.Image, path: Path) -> None:
	path.parent.mkdir(parents=True, exist_ok=True)
	picture.save(path)
