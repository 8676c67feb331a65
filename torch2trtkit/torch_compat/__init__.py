"""Every use of torch's private parts, and every patch of its globals. A new torch may move any of them.

tests/torch_compat lists what is relied on, and fails when such a use appears in another folder.

This file imports nothing, so that the runtime can use `cuda` without loading the exporter. Some of torch's functions
are passed on in `__all__`, not wrapped: torch and `capture` both read the stack to tell who asks about a size, and
Dynamo knows those functions by their identity.
"""
