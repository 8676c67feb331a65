"""Starts the worker under any command that ends in a Python. Its code goes in through standard input."""

from __future__ import annotations

import json
from pathlib import Path

from .options import BuildOptions, python_words

# One word that means the same to Python whether or not a shell reads it first, as one does behind ssh.
# Both readings begin with a string that is thrown away.
_CODE = 'import sys;exec(getattr(sys.stdin,"buffer",sys.stdin).readline() if not sys.stdin.isatty() else "exit(%d)")'
TERMINAL = 87
"""The exit status if the command gave Python a terminal, which would mangle what is sent."""
_WORD = '\'"""\\\'\'";""";' + _CODE % TERMINAL + "#'"

_LOADER = """
import sys
if sys.version_info < (3, 8):
    sys.exit("This is Python %d.%d, and 3.8 or later is needed." % sys.version_info[:2])
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json, os
sources = json.loads(sys.stdin.buffer.readline())

class Sent:
    def find_spec(self, name, path, target=None):
        if name in sources:
            spec = importlib.util.spec_from_loader(name, self, is_package=sources[name][0].endswith("__init__.py"))
            if spec.submodule_search_locations is not None:  # for a plugin on this machine that imports the rest
                spec.submodule_search_locations.append(os.path.dirname(sources[name][0]))
            return spec

    def create_module(self, spec):
        pass

    def exec_module(self, module):
        module.__file__, text = sources[module.__name__]
        exec(compile(text, module.__file__, "exec"), vars(module))

sys.meta_path.insert(0, Sent())
importlib.import_module("torch2trtkit.backend.worker").main()
"""


def command(options: BuildOptions) -> list[str]:
	"""Returns the command line that starts a worker, which then waits for `program` on its standard input."""
	return [*python_words(options.python), "-c", _WORD]


def program() -> bytes:
	"""Returns the loader and the source code of the worker, to be written to its standard input first."""
	root = Path(__file__).parents[1]
	sources = {}
	for path in (root / "__init__.py", root / "errors.py", *root.glob("backend/*.py")):
		parts = [part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"]
		sources[".".join(["torch2trtkit", *parts])] = str(path), path.read_text(encoding="utf-8")
	return f"exec({_LOADER!r}, {{}})\n{json.dumps(sources)}\n".encode()
