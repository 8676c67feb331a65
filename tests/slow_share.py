"""A pytest plugin that adds one share of the `slow` cases to a run, so that CI reaches all of them in turn."""

import subprocess
import zlib

import pytest

SHARES = 17
"""So many that one takes about 90 s on two cores. A prime, so that a share holds every value of a short parameter."""
_SHARE = pytest.StashKey[int]()


def share_of_commit(root):
	"""Returns the share for the commit at `root`. Without git, a checksum of the package stands in for its hash."""
	try:
		git = subprocess.run(["git", "--git-dir", root / ".git", "rev-parse", "HEAD"], capture_output=True, check=True)
		return int(git.stdout, 16) % SHARES
	except (OSError, ValueError, subprocess.CalledProcessError):
		return zlib.crc32(b"".join(path.read_bytes() for path in sorted(root.glob("torch2trtkit/**/*.py")))) % SHARES


def pytest_addoption(parser):
	parser.addoption(
		"--slow-share",
		choices=["commit", *map(str, range(SHARES))],
		help="also run this share of the slow cases, or the one that the commit's hash chooses",
	)


def pytest_configure(config):
	if (share := config.getoption("--slow-share")) is None:
		return
	config.stash[_SHARE] = share_of_commit(config.rootpath) if share == "commit" else int(share)
	config.option.slow_share = str(config.stash[_SHARE])  # for xdist's workers
	if config.option.markexpr == "not slow":  # the default, from pyproject.toml
		config.option.markexpr = ""


@pytest.hookimpl(tryfirst=True)  # before -k and -m, which so do not change what a share holds
def pytest_collection_modifyitems(config, items):
	"""Deals the slow cases out in order, so that every share gets as many of each test."""
	if _SHARE not in config.stash:
		return
	slow = [item for item in items if item.get_closest_marker("slow")]
	dealt = [item for item in slow if not (item.get_closest_marker("gpu") or item.get_closest_marker("old"))]
	left_out = set(slow) - set(dealt[config.stash[_SHARE] :: SHARES])
	config.hook.pytest_deselected(items=[item for item in items if item in left_out])
	items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter, config):
	if (share := config.stash.get(_SHARE, None)) is not None:
		terminalreporter.write_line(
			f"slow cases: share {share} of 0 to {SHARES - 1}; "
			f'make test ARGS="-m slow --slow-share={share}" repeats them'
		)
