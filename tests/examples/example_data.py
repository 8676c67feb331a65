"""What the tests of the examples share."""

import json

import pytest

from examples.common.errors import InputError


def bad_input(match):
	return pytest.raises(InputError, match=match)


def write(root, files):
	"""Writes each text as it is, and other data as JSON."""
	for name, data in files.items():
		(root / name).parent.mkdir(parents=True, exist_ok=True)
		(root / name).write_text(data if isinstance(data, str) else json.dumps(data), encoding="utf-8")
	return root
