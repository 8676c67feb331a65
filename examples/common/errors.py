"""The examples' own error."""


class InputError(Exception):
    """A file or an argument that cannot be used. The message names it."""
