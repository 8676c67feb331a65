"""The examples' own error."""


class InputError(Exception):
	"""Raised for a file or an argument that cannot be used. The message names it."""
