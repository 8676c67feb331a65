"""Writes the trtexec command for a target that cannot be built for here."""

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..backend.shell import command_line
from ..passes.quantized import is_quantized
from ..spec.precisions import FORMATS, FP16, INT8
from ..spec.targets import Target


def trtexec_command(graph: ir.Model, files: Files, manifest: Manifest, target: Target, *, exact: bool = False) -> str:
	"""Returns the trtexec command that builds the ONNX file.

	It has only the first profile, as the trtexec of an old TensorRT takes only one.
	"""
	space = manifest.space
	name = files.onnx.name
	words = ["trtexec", f"--onnx={name}", f"--saveEngine={files.onnx.stem}.engine", *target.trtexec_flags]
	dynamic = {input_name for axis in space.axes for input_name, _ in space.places(axis)}
	for which in ("min", "opt", "max") if dynamic else ():
		shapes = space.shapes(space.corner(0, which)).items()
		listed = ",".join(f"{key}:{'x'.join(map(str, shape))}" for key, shape in shapes if key in dynamic)
		words.append(f"--{which}Shapes={listed}")
	# In an int8 graph no type says what must stay float32, so --fp16 would take that too.
	precision = FORMATS[manifest.report.precision]
	half = precision is FP16 or (precision is INT8 and not manifest.report.kept_fp32)
	flags = {"--fp16": half, "--int8": is_quantized(graph), "--noTF32": exact and target.tf32}
	return command_line(words + [flag for flag, wanted in flags.items() if wanted])
