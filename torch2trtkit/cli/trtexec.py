"""The flags of `build`, which takes a trtexec command as it is pasted."""

import argparse
import re

from ..errors import ExportError
from . import flags

_HARMLESS = """
    allowGPUFallback avgRuns avgTiming batch buildOnly dumpLayerInfo dumpOptimizationProfile dumpOutput dumpProfile
    duration explicitBatch exportLayerInfo exportOutput exportProfile exportTimes heuristic idleTime infStreams
    iterations loadInputs maxAuxStreams maxBatch minTiming noCudaGraph noDataTransfers nvtxMode percentile
    precisionConstraints preview profilingVerbosity separateProfileRun skipInference sleepTime sparsity streams
    strictTypes stronglyTyped tacticSources threads useCudaGraph useManagedMemory useSpinWait verbose warmUp
"""
"""They concern trtexec's own timing run, or change neither the engine's interface nor where it runs."""
_TYPES = "Inputs and outputs keep the types of the file."
_PINS = "Layers that need float32 are found by their measured error. Lower --tolerance to keep more."
_TIED = "An engine is built for one TensorRT and GPU. Build on the target with --python."
_REFUSED = {
	"calib": "Pass real inputs with --samples, from which the scales are measured.",
	"device": "Choose the GPU with CUDA_VISIBLE_DEVICES.",
	"hardwareCompatibilityLevel": _TIED,
	"inputIOFormats": _TYPES,
	"layerOutputTypes": _PINS,
	"layerPrecisions": _PINS,
	"loadEngine": "Use `torch2trtkit bench` to time an engine, and `verify` to check it.",
	"outputIOFormats": _TYPES,
	"useDLACore": "Engines are built for the GPU alone.",
	"versionCompatible": _TIED,
}
_DEFAULTS = r"--device=0|--(in|out)putIOFormats=fp32:chw(,fp32:chw)*|--useDLACore=-1"
_NOT_ARGUMENTS = r"(.*[/\\])?(trtexec|tensorrt_rtx)(\.exe)?|\s*[\\^`]?\s*"
"""The command's own name, and the marks that continue a line in another shell."""


def add_flags(parser: argparse.ArgumentParser) -> None:
	"""Adds the flags of `build`, under trtexec's names as well as ours."""
	parser.allow_abbrev = False
	add = parser.add_argument
	add("--onnx", type=flags.path, required=True, metavar="FILE", help="from any exporter; it is never changed")
	add("--saveEngine", "--save-engine", dest="engine", type=flags.path, required=True, metavar="FILE")
	flags.shapes(parser)
	flags.building(parser)
	add("--memPoolSize", dest="workspace", type=_pools, metavar="workspace:SIZE", help="the same as --workspace")
	add("--plugins", "--staticPlugins", "--dynamicPlugins", dest="plugin", action="append", help="the same as --plugin")
	add("--noBuilderCache", dest="timing_cache", action="store_false", default=True, help=argparse.SUPPRESS)
	parser.set_defaults(known=list(parser._option_string_actions))


def _pools(text: str) -> int | None:
	"""Parses --memPoolSize, and returns the workspace. The other pools are those of the DLA and of shared memory."""
	pools = {name.strip(): flags.size(size) for name, _, size in (item.rpartition(":") for item in text.split(","))}
	if unknown := [name for name in pools if name not in ("", "workspace", "tacticSharedMem") and name[:3] != "dla"]:
		raise argparse.ArgumentTypeError(f"{unknown[0]!r} is no pool; write workspace:4GiB")
	return pools.get("workspace", pools.get(""))


def check_others(arguments: argparse.Namespace) -> None:
	"""Checks the words that are none of our flags. Notes trtexec's harmless flags, and raises on other flags."""
	harmless = [f"--{name}" for name in _HARMLESS.split()]
	ignored = list[str]()
	for before, word in zip(["", *arguments.others], arguments.others):
		flag = word.partition("=")[0]
		if flag in harmless or re.fullmatch(_DEFAULTS, word):
			ignored.append(flag)
		elif flag[2:] in _REFUSED:
			raise ExportError(f"trtexec's {flag} is not supported.", remedy=_REFUSED[flag[2:]])
		elif not (re.fullmatch(_NOT_ARGUMENTS, word) or (before in harmless and word.isdigit())):
			import difflib

			close = difflib.get_close_matches(flag, [*arguments.known, *harmless], 1, 0.75)
			remedy = f"Did you mean {close[0]}?" if close else "`torch2trtkit build --help` lists them."
			raise ExportError(f"{word} is not a flag of this command.", remedy=remedy)
	if ignored:
		flags.note(f"these flags have no effect here: {', '.join(dict.fromkeys(ignored))}")
