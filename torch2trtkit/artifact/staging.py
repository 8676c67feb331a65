"""Replaces the files of an export all together, even if the process is killed meanwhile.

An export works in a locked scratch folder. To publish, it links the previous files into that folder, moves a marker out
beside them, and replaces them one by one, the manifest last. A marker whose folder is not locked was left by a kill.
"""

import errno
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from ..errors import ExportError
from .files import Files
from .ownership import require_export_files

_PREFIX = ".torch2trtkit-scratch-"
_WAIT = 60
"""The most seconds to wait for another process that is moving the same files."""


@contextmanager
def staged(final: Files) -> Iterator[Files]:
	"""Yields the paths of `final` in a scratch folder. Their files replace `final` only if the block succeeds.

	Raises, before the block and again after it, if that would replace a file that is not an export's to replace.
	"""
	check_destination(final)
	with _writing(final):
		final.main.parent.mkdir(parents=True, exist_ok=True)
		with scratch_folder(final.main.parent) as folder:
			for part in ("new", "previous"):
				(folder / part).mkdir()
			if final.has_engine:  # whoever recovers may know only the path
				(folder / "has-engine").touch()
			yield _within(folder / "new", final)
			_publish(final, folder)


def check_destination(final: Files) -> None:
	"""Raises if an export to `final` would replace or delete a file that it may not."""
	with _writing(final):
		for path in final.paths():
			if path.is_dir():
				raise ExportError(f"{path} is a folder.", remedy="Give the path of the file to write.")
		recover(final)
		try:
			require_export_files(final)
		except (ExportError, FileNotFoundError):  # another export may have been moving them just then
			with scratch_folder(final.main.parent) as folder, _marked(final, folder):
				require_export_files(final)


@contextmanager
def _writing(final: Files) -> Iterator[None]:
	try:
		yield
	except OSError as error:
		raise ExportError(
			f"could not write {final.main}: {error}.", remedy="Check the folder's permissions and free space."
		) from error


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
	"""Yields a hidden folder in `parent`, and removes those that killed processes have left there."""
	for marker in parent.glob(f"{_PREFIX}*/marker"):
		with suppress(OSError, NotImplementedError):
			with FileLock(marker.with_name("lock"), timeout=0):  # which makes anew a folder that was just removed
				abandoned = not _awaits_recovery(marker.parent)
			if abandoned:
				shutil.rmtree(marker.parent, ignore_errors=True)
	folder = parent.absolute() / f"{_PREFIX}{uuid.uuid4().hex[:12]}"
	folder.mkdir(0o777 if sys.platform == "win32" else 0o700)  # there, files keep a private folder's rights when moved
	lock = FileLock(folder / "lock")
	marked = False
	try:
		with suppress(OSError, NotImplementedError):  # some network file systems have no locks
			lock.acquire()
		(folder / "marker").mkdir()
		marked = True
		(folder / "marker" / folder.name).touch()
		yield folder
	finally:
		needed = marked and not (folder / "marker").exists()  # by `recover`
		lock.release()
		if not needed:
			shutil.rmtree(folder, ignore_errors=True)


def _awaits_recovery(folder: Path) -> bool:
	"""Returns whether the scratch folder's marker still lies beside an export's files."""
	any_marker = Files(Path("*"), has_engine=False).marker.name
	return any(os.path.exists(marker / folder.name) for marker in folder.parent.glob(any_marker))


def recover(final: Files) -> None:
	"""Waits for a replacement that is under way, and undoes one that was cut short."""
	try:
		folder = final.main.with_name(os.listdir(final.marker)[0])
	except (OSError, IndexError):
		return
	try:
		if folder.name.startswith(_PREFIX) and folder.is_dir():
			with FileLock(folder / "lock", timeout=_WAIT):
				if (final.marker / folder.name).exists():
					_settle(replace(final, has_engine=(folder / "has-engine").exists()), folder)
			shutil.rmtree(folder, ignore_errors=True)
		elif (final.marker / folder.name).exists():  # copied without its folder; the checksums tell the rest
			shutil.rmtree(final.marker, ignore_errors=True)
	except (OSError, NotImplementedError) as error:
		if not os.path.exists(final.marker / folder.name):  # its export has finished meanwhile
			return
		raise ExportError(
			f"an export to {final.main} was cut short, and the previous files could not be put back: {error}.",
			remedy=f"They are in {folder / 'previous'}. Move them back, and delete {final.marker}.",
		) from error


def _within(folder: Path, final: Files) -> Files:
	return replace(final, main=folder / final.main.name)


def _publish(final: Files, folder: Path) -> None:
	new = _within(folder / "new", final)
	previous = _within(folder / "previous", final)
	for path in filter(Path.exists, new.paths()):
		with path.open("r+b") as file:
			os.fsync(file.fileno())
	with _marked(final, folder):
		require_export_files(final)
		for path, backup in zip(final.paths(), previous.paths()):
			if os.path.lexists(path):
				_back_up(path, backup)
		(folder / "backed-up").touch()
		for source, path in zip(new.paths(), final.paths()):
			if source.exists():
				os.replace(source, path)
			else:
				path.unlink(missing_ok=True)


@contextmanager
def _marked(final: Files, folder: Path) -> Iterator[None]:
	try:
		_mark(final, folder)
		yield
	finally:
		if not (folder / "marker").exists():
			_settle(final, folder)


def _mark(final: Files, folder: Path) -> None:
	"""Moves the scratch folder's marker beside the export's files, after waiting for any other export's to go.

	A folder cannot be renamed over one that holds a file, so one export at a time gets past this.
	"""
	deadline = time.monotonic() + _WAIT
	while True:
		try:
			return os.rename(folder / "marker", final.marker)
		except OSError as error:
			if time.monotonic() > deadline or error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
				raise
		recover(final)
		time.sleep(0.01)


def _back_up(path: Path, backup: Path) -> None:
	try:
		os.link(path, backup, follow_symlinks=False)
	except (OSError, NotImplementedError):
		shutil.copy2(path, backup, follow_symlinks=False)


def _settle(final: Files, folder: Path) -> None:
	"""Puts the previous files back unless the manifest was moved. It can itself be killed and run again."""
	if (folder / "backed-up").exists() and _within(folder / "new", final).manifest.exists():
		for path, backup in zip(final.paths(), _within(folder / "previous", final).paths()):
			if not os.path.lexists(backup):
				path.unlink(missing_ok=True)
			elif not (path.exists() and backup.exists() and path.samefile(backup)):
				(spare := folder / "spare").unlink(missing_ok=True)
				_back_up(backup, spare)
				os.replace(spare, path)
	os.rename(final.marker, folder / "marker")
