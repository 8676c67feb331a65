"""Finds the `modules` folder of a checkout. In an installed copy that folder is in this one, and hides this file."""

import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
	from modules import *  # noqa: F403
	from modules import nms as nms
	from modules import swap as swap

_spec = importlib.util.spec_from_file_location(__name__, Path(__file__).parents[1] / "modules" / "__init__.py")
assert _spec is not None and _spec.loader is not None
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
