"""Finds what is wrong with an installation, for `doctor` and for an export that cannot use the GPU."""

import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ..backend import client, cuda
from ..backend.library import CLASSIC, RTX, RTX_GPUS, Environment
from ..backend.options import BuildOptions
from ..backend.process import TimedOut, Unreachable
from ..backend.shell import command_line
from ..errors import ExportError
from ..spec import targets
from ..spec.precisions import FORMATS, NumberFormat
from ..spec.targets import Target

Facts = Mapping[str, Any]
_WHEELS = {"cublas": "cublas", "cublasLt": "cublas", "cudart": "cuda-runtime", "nvrtc": "cuda-nvrtc"}
_DRIVER = "Install NVIDIA's driver. In a container, start it with --gpus all."
_JETSON_TORCH = (
	"Put back NVIDIA's torch for this JetPack, and use `pip install ./runtime-only`, which leaves torch alone. "
	'Export on another machine, with --python "ssh jetson python3".'
)


def _target(facts: Facts, package: str) -> Target | None:
	with suppress(ExportError):
		if version := facts[package]["version"]:
			return targets.installed("rtx" if package == RTX else version, version)
	return None


def _capability(facts: Facts) -> str | None:
	return facts["gpus"][0]["compute_capability"] if facts["gpus"] else None


def _builder(facts: Facts) -> Target | None:
	"""Returns the TensorRT that an export would choose, or None."""
	classic = _target(facts, CLASSIC)
	return classic if classic and classic.buildable and facts["gpus"] else _target(facts, RTX)


def precisions(facts: Facts) -> dict[str, str]:
	"""Returns a phrase for each precision that says whether it builds and runs on this machine."""
	target = _builder(facts)
	capability = _capability(facts)

	def verdict(precision: NumberFormat) -> str:
		if target is None:
			return "ONNX only, as no TensorRT here can build"
		try:
			target.require(precision, None, capability)
		except ExportError as error:
			return f"no: {error.what.rstrip('.')}"
		runs = capability in RTX_GPUS if target.rtx else not targets.gpu_problem(target, capability)
		can = f"builds and runs with {target}" if runs else f"builds with {target}, but cannot run here"
		return f"{can}; its convolutions stay fp16" if not getattr(target, f"{precision}_convolutions", True) else can

	return {name: verdict(row) for name, row in FORMATS.items()}


def mismatches(facts: Facts) -> Iterator[dict[str, str]]:
	"""Yields each problem among the driver, TensorRT, torch and ONNX Runtime, with its remedy."""
	for problem, remedy in (*_of_the_driver(facts), *_of_tensorrt(facts), *_of_libraries(facts)):
		yield {"problem": problem, "remedy": remedy}


def survey_tensorrt(options: BuildOptions) -> dict[str, Any]:
	"""Returns the version or the import error of each TensorRT package."""
	facts = {}
	for package in (CLASSIC, RTX):
		try:
			facts[package] = client.survey(package, options)
		except Unreachable:
			raise
		except ExportError as error:
			facts[package] = {"version": None, "problem": " ".join([error.what, *error.evidence])}
	return facts


def _findings(options: BuildOptions) -> list[str]:
	with suppress(ExportError):  # which must not hide the failure
		if (facts := client.survey(None, options))["driver_cuda"]:
			facts |= survey_tensorrt(options)
			found = (*_of_the_driver(facts), *_of_tensorrt(facts))
			return [f"{problem}. To mend it: {remedy}" for problem, remedy in found]
	return []


@contextmanager
def diagnosing(options: BuildOptions) -> Iterator[None]:
	"""Starts the remedy of an error with whatever keeps TensorRT from the machine's GPU."""
	try:
		yield
	except ExportError as error:
		if not isinstance(error, TimedOut | Unreachable) and (found := _findings(options)):
			error.remedy = "\n".join([*found, error.remedy or ""])
			error.add()
		raise


def warn_of_unused_gpu(builder: Environment, options: BuildOptions) -> None:
	"""Warns of whatever kept an engine that was built from running, if the machine has NVIDIA's driver."""
	if builder.gpu or options.python or cuda.driver()["driver_cuda"]:
		for finding in _findings(options):
			warnings.warn(f"the engine was not run: {finding}", stacklevel=1)


def _major(version: str) -> int:
	return int(version.partition(".")[0])


def _pip(facts: Facts, *words: str) -> str:
	return command_line([facts["executable"], "-m", "pip", *words], facts["system"])


def _swap(facts: Facts, removed: list[str], install: str) -> str:
	then = ", then " if facts["system"].startswith("Windows") else " && "  # which Windows PowerShell lacks
	return _pip(facts, "uninstall", "-y", *removed) + then + install


def _is_jetson(facts: Facts) -> bool:
	return "aarch64" in facts["system"] and _capability(facts) in ("5.3", "6.2", "7.2", "8.7", "11.0")


def _install_classic(facts: Facts, *options: str) -> str:
	if _is_jetson(facts):
		return "sudo apt install python3-libnvinfer, and export with --python /usr/bin/python3"
	name = f"tensorrt-cu{min(_major(facts['driver_cuda']), 13)}" if facts["driver_cuda"] else "tensorrt"
	return _pip(facts, "install", *options, name)


def _of_the_driver(facts: Facts) -> Iterator[tuple[str, str]]:
	if problem := facts["driver_problem"]:
		hidden = "Check that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it."
		yield f"the driver does not start: {problem}", hidden if "NO_DEVICE" in problem else "Restart the machine."
	for name in facts["packages"] if facts["driver_cuda"] else ():
		match = re.fullmatch(r"(tensorrt(?:-rtx)?)-cu(\d+)", name)
		if match and int(match[2]) > (newest := _major(facts["driver_cuda"])):
			removed = [other for other in facts["packages"] if other == match[1] or other.startswith(name)]
			install = _install_classic(facts) if _is_jetson(facts) else _pip(facts, "install", f"{match[1]}-cu{newest}")
			problem = f"{name} needs CUDA {match[2]}, and the driver runs only up to {facts['driver_cuda']}"
			yield problem, _swap(facts, removed, install)


def _of_tensorrt(facts: Facts) -> Iterator[tuple[str, str]]:
	classic = _target(facts, CLASSIC)
	builder = _builder(facts)
	capability = _capability(facts)
	install_rtx = _pip(facts, "install", "tensorrt-rtx")
	for package in (CLASSIC, RTX):
		if problem := facts[package]["problem"]:
			yield f"{package} cannot be imported: {problem}", _for_import(facts, package, problem)
	if (version := facts[CLASSIC]["version"]) and not (classic and classic.buildable):
		if builder is None:
			yield (
				f"TensorRT {version} is not one that can be driven; export_onnx writes files for its trtexec",
				(_install_classic(facts, "--upgrade")),
			)
	elif classic and not capability and builder is None:
		yield f"TensorRT {version} needs an NVIDIA GPU even to build, and there is none", install_rtx
	elif builder is None and not (facts[CLASSIC]["problem"] or facts[RTX]["problem"]):
		yield "there is no TensorRT", _install_classic(facts) if capability else install_rtx
	if builder and capability:
		gpu = f"the {facts['gpus'][0]['name']} (compute capability {capability})"
		if builder.rtx and capability not in RTX_GPUS:
			yield f"TensorRT-RTX does not support {gpu}", _install_classic(facts)
		elif wanted := targets.gpu_problem(builder, capability):
			yield f"{builder} does not support {gpu}", _pip(facts, "install", f"tensorrt{wanted}")


def _for_import(facts: Facts, package: str, problem: str) -> str:
	match = re.search(r"lib([A-Za-z]+)\.so\.(\d+)", problem)
	name, major = (match[1], int(match[2])) if match else ("", 0)
	if name == "cuda":
		return _DRIVER
	if name == "cudnn":
		wheel = f"nvidia-cudnn-cu{11 if major < 9 else 12}=={major}.*"
	elif name in _WHEELS and major >= 11:
		wheel = f"nvidia-{_WHEELS[name]}" + (f"-cu{major}" if major < 13 else "")
	elif package == RTX:
		return _pip(facts, "install", "--force-reinstall", "tensorrt-rtx")
	else:
		return _install_classic(facts, "--force-reinstall")
	return f"{_pip(facts, 'install', wheel)}, and put the folder of lib{name}.so.{major} on LD_LIBRARY_PATH"


def _of_libraries(facts: Facts) -> Iterator[tuple[str, str]]:
	for name in ("torch", "onnxruntime"):
		if problem := facts[name]["problem"]:
			remedy = command_line([sys.executable, "-m", "pip", "install", "--force-reinstall", name])
			of_jetpack = name == "torch" and _is_jetson(facts) and not facts["remote"]
			yield f"{name} cannot be imported: {problem}", _JETSON_TORCH if of_jetpack else remedy
	if facts["gpus"] and facts["torch"]["version"] and not facts["remote"]:
		built = facts["torch"]["cuda"]
		newest = facts["driver_cuda"]
		if built is None or _major(built) > _major(newest):
			problem = f"is for CUDA {built}, and the driver runs only up to {newest}" if built else "has no CUDA"
			yield f"torch {problem}, so its tensors cannot be on the GPU", _for_torch(facts)


def _for_torch(facts: Facts) -> str:
	if _is_jetson(facts):
		return _JETSON_TORCH
	gpu = float(_capability(facts) or 0)
	newest = _major(facts["driver_cuda"])
	if newest < (13 if gpu >= 10 else 12):
		return "Install NVIDIA's driver 580 or later."
	tag = "130" if newest >= 13 and gpu >= 7.5 else "126"
	same = f"torch=={'.'.join(facts['torch']['version'].split('.')[:2])}.*"
	install = _pip(facts, "install", same, "torchvision", "--index-url", f"https://download.pytorch.org/whl/cu{tag}")
	return f"For CUDA {tag[:2]}: {_swap(facts, ['torch', 'torchvision'], install)}"
