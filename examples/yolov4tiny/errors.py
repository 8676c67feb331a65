"""The error that this example raises."""

from ..common.errors import InputError

__all__ = ["InputError"]
