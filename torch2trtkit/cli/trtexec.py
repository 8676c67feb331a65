"""The flags of `build`, which takes a trtexec command as it is pasted."""

import argparse
import re
from pathlib import Path

from ..errors import ExportError
from . import flags

_HARMLESS = """
	allocationStrategy avgRuns avgTiming batch buildOnly dumpLayerInfo dumpOptimizationProfile dumpOutput dumpProfile
	dumpRawBindingsToFile dumpRefit duration explicitBatch explicitPrecision exportLayerInfo exportOutput exportProfile
	exportTimes exposeDMA idleTime ignoreParsedPluginLibs includeDataTransfers infStreams iterations loadInputs maxBatch
	minTiming monitorMemory nativeInstanceNorm ni noCompilationCache noCudaGraph noDataTransfers noSpinWait percentile
	persistentCacheRatio precisionConstraints separateProfileRun skipInference sleepTime streams strictTypes
	stronglyTyped tempdir tempfileControls threads timeDeserialize timeRefit useCudaGraph useManagedMemory useProfile
	useSpinWait verbose warmUp
	heuristic l2LimitForTiling maxAuxStreams maxTactics nvtxMode preview profilingVerbosity tacticSources
	tilingOptimizationLevel
"""
"""They concern what trtexec measures and prints, ask for what every build here does, or only steer its kernels."""
_REFUSED = {
	"calib calibProfile maxShapesCalib minShapesCalib optShapesCalib": (
		"Pass real inputs with --samples, from which the scales are measured."
	),
	"accuracyAlgorithm accuracyThreshold atol loadRefOutputs refPair rtol": (
		"The engine is compared with the ONNX file. Pass --samples and --tolerance."
	),
	"device": "Choose the GPU with CUDA_VISIBLE_DEVICES.",
	"excludeLeanRuntime hardwareCompatibilityLevel leanDLLPath runtimePlatform useRuntime vc versionCompatible": (
		"An engine is built for one TensorRT and GPU. Build on the target with --python."
	),
	"directIO inputIOFormats outputIOFormats": "Inputs and outputs keep the types and the layout of the file.",
	"layerOutputTypes layerPrecisions": (
		"Layers that need float32 are found by their measured error. Lower --tolerance to keep more."
	),
	"int4": "The precisions of 8 bits are the lowest that can be checked.",
	"asyncFileReader getPlanVersionOnly loadEngine refitFromOnnx": (
		"This command builds. For an engine, use `torch2trtkit bench`, `inspect` or `verify`."
	),
	"deploy model output uff uffInput uffNHWC": "Caffe and UFF models are not read. Convert yours to ONNX.",
	"allowWeightStreaming stripAllWeights stripWeights weightless weightStreamingBudget": (
		"An engine is checked and loaded with all its weights. For new weights, use --refit."
	),
	"consistency cpuOnly dumpKernelText remoteAutoTuningConfig restricted safe safetyPlugins serialized": (
		"Engines for TensorRT's safety runtime cannot be loaded or checked here."
	),
	"""adjustForDLA buildDLAStandalone continue decomposableAttentions distributiveIndependence dryRun
	enablePluginOverride errorOnTimingCacheMiss helpBuildRoute layerDeviceTypes markDebug
	markUnfusedTensorsAsDebugTensors pi pluginInstanceNorm reportCapabilityDLA saveAllDebugTensors saveAllEngines
	saveDebugTensors setBuildRoute setPluginsToSerialize sparsity tuneBuildRouteFile tuneBuildRoutes
	tuningCacheFile tuningResultFile tuningSearch tuningTimeOut uint8AsymmetricQuantizationDLA""": (
		"It would change the engine, and the builder has no such setting here. Leave it out, "
		"or run trtexec on the ONNX file that is written beside the engine."
	),
}
"""The reason for each group of flags."""
_DEFAULTS = (
	r"-v|--(device=0|(in|out)putIOFormats=chw(,chw)*|sparsity=(dis|en)able|hardwareCompatibilityLevel=none|useRuntime=full"
	r"|runtimePlatform=SameAsBuild)"
)
_NOT_ARGUMENTS = r"(.*[/\\])?(trtexec|tensorrt_rtx)(\.exe)?|\s*[\\^`]?\s*"
"""The command's own name, and the marks that continue a line in another shell."""


def add_flags(parser: argparse.ArgumentParser) -> None:
	"""Adds the flags of `build`, under trtexec's names as well as ours."""
	parser.allow_abbrev = False
	add = parser.add_argument
	add("--onnx", type=flags.path, metavar="FILE", help="required; from any exporter; it is never changed")
	add("--saveEngine", "--save-engine", dest="engine", type=flags.path, metavar="FILE", help="required")
	flags.shapes(parser)
	flags.building(parser)
	add("--memPoolSize", dest="workspace", type=_pools, metavar="workspace:SIZE", help="the same as --workspace")
	add("--plugins", "--staticPlugins", "--dynamicPlugins", dest="plugin", action="append", help="the same as --plugin")
	add("--noBuilderCache", dest="timing_cache", action="store_false", default=True, help=argparse.SUPPRESS)
	parser.set_defaults(known=list(parser._option_string_actions))


def _pools(text: str) -> int | None:
	"""Parses --memPoolSize, and returns the workspace. The other pools are those of the DLA and of shared memory."""
	pools = {name.strip(): flags.size(size) for name, _, size in (item.rpartition(":") for item in text.split(","))}
	if others := [name for name in pools if name not in ("", "workspace", "tacticSharedMem") and name[:3] != "dla"]:
		raise argparse.ArgumentTypeError(f"{others[0]!r} is no pool; write workspace:4GiB")
	for name in pools.keys() - {"", "workspace"}:
		flags.note(f"the pool {name} has no effect here")
	return pools.get("workspace", pools.get(""))


def _is_default(word: str, onnx: Path | None) -> bool:
	"""Returns whether the flag has a value that asks for nothing. A type does if the file has it already."""
	if not (onnx and (match := re.fullmatch(r"--(in|out)putIOFormats=fp32:chw(,fp32:chw)*", word))):
		return bool(re.fullmatch(_DEFAULTS, word))
	from ..foreign.interface import true_inputs
	from ..foreign.read import read_onnx

	graph = read_onnx(onnx).model.graph
	return all(str(value.dtype) == "FLOAT" for value in (true_inputs(graph) if match[1] == "in" else graph.outputs))


def check_others(arguments: argparse.Namespace) -> None:
	"""Checks the words that are none of our flags. Notes trtexec's harmless flags, and raises on other flags."""
	harmless = [f"--{name}" for name in _HARMLESS.split()]
	refused = {f"--{name}": reason for names, reason in _REFUSED.items() for name in names.split()}
	ignored = list[str]()
	for before, word in zip(["", *arguments.others], arguments.others):
		flag = word.partition("=")[0]
		if flag in harmless or _is_default(word, arguments.onnx):
			ignored.append(flag)
		elif flag in refused:
			raise ExportError(f"trtexec's {flag} is not supported.", remedy=refused[flag])
		elif not (re.fullmatch(_NOT_ARGUMENTS, word) or (before in harmless and word.isdigit())):
			import difflib

			close = difflib.get_close_matches(flag, [*arguments.known, *harmless, *refused], 1, 0.75)
			remedy = f"Did you mean {close[0]}?" if close else "`torch2trtkit build --help` lists them."
			raise ExportError(f"{word} is not a flag of this command.", remedy=remedy)
	if not (arguments.onnx and arguments.engine):  # only now, so that --loadEngine and --uff get their reasons
		raise ExportError("--onnx and --saveEngine are both required.")
	if ignored:
		flags.note(f"these flags have no effect here: {', '.join(dict.fromkeys(ignored))}")
