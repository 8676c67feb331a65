"""Converts models that were written elsewhere, by our route and by the plain one."""
