"""Chooses the installed TensorRT that builds."""

from contextlib import suppress
from dataclasses import replace

from ..backend import client
from ..backend.library import CLASSIC, INSTALL, RTX, Environment
from ..backend.options import BuildOptions
from ..backend.process import TimedOut, Unreachable
from ..errors import ExportError
from ..spec import targets
from ..spec.targets import Target
from .mismatches import diagnosing


def read_options(build: BuildOptions | None) -> BuildOptions:
	"""Returns the user's `build` argument, or the default options for None. Raises for anything else."""
	if not isinstance(build, BuildOptions | None):
		raise ExportError(f"`build` is a {type(build).__name__}.", remedy="Pass torch2trtkit.BuildOptions(...).")
	if build and build.dla_core is not None:
		return replace(build, forms=False)  # they are made for the GPU's kernels
	return build or BuildOptions()


def choose_builder(name: str | None, options: BuildOptions) -> tuple[Environment, Target]:
	"""Returns the installed TensorRT that builds for the target `name`, and its target. Raises if there is none.

	With no name, classic TensorRT comes before RTX.
	"""
	wanted = None if name is None else targets.find(name)
	with diagnosing(options):
		return _first_builder(wanted, options)


def _first_builder(wanted: Target | None, options: BuildOptions) -> tuple[Environment, Target]:
	problems = []
	for package in (CLASSIC, RTX):
		try:
			builder = client.probe(package, options)
			target = targets.installed(builder.target, builder.version)
		except (TimedOut, Unreachable):
			raise
		except ExportError as error:
			problems.append("\n  ".join([error.what, *error.evidence]))
			continue
		if wanted and not wanted.admits(target):
			problems.append(f"{builder.library} builds engines only for itself")
		elif not target.buildable:
			problems.append(f"{builder.library} is too old to build with; export_onnx writes a file for its trtexec")
		elif builder.gpu is None and not target.rtx:
			problems.append(f"{builder.library} needs an NVIDIA GPU to build, and there is none")
		else:
			return builder, target
	raise ExportError(
		f"no TensorRT {'in that Python' if options.python else 'here'} can build{f' for {wanted}' if wanted else ''}.",
		*dict.fromkeys(problems),
		remedy=f"{INSTALL} Or use export_onnx, which needs neither, and build on the target machine.",
	)


def default_target() -> Target:
	"""Returns the target of the TensorRT that would build here.

	Failing that, it is that of one that is too old to build with, or else the default.
	"""
	with suppress(ExportError):
		return _first_builder(None, BuildOptions())[1]
	with suppress(ExportError):
		if not (installed := targets.find(client.probe(CLASSIC, BuildOptions()).target)).buildable:
			return installed
	return targets.find(targets.DEFAULT)
