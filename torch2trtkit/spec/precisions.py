"""The table of precisions. Other code asks a row of it, and names none by a string."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NumberFormat:
	"""A precision that an export can be asked for. docs/verification.md explains the tolerances."""

	name: str
	tolerance: float
	"""The default: the largest error, as a share of an output's magnitude."""
	spreads: float
	"""How many times the tolerance the error may be, as a share of the output's spread across inputs."""
	onnx_type: str
	"""The type of its layers' operands, as ONNX names it."""
	largest_code: int | None = None
	"""What a quantized tensor's largest magnitude is scaled to. None for a precision with no scales."""
	first_gpu: tuple[int, ...] = ()
	"""The first compute capability that has it."""
	can_overflow: bool = False
	"""Whether the graph gets fp16 tensors, whose range is less than float32's."""
	runs_on_the_cpu: bool = False
	"""Whether ONNX Runtime's CPU provider has kernels for it. The others are simulated."""

	@property
	def is_quantized(self) -> bool:
		"""Whether the precision is written as Q/DQ nodes, with scales from calibration."""
		return self.largest_code is not None

	@property
	def half(self) -> NumberFormat:
		"""The 16-bit precision of the layers that are neither quantized nor kept in float32."""
		return FP16 if self.can_overflow else self

	def __str__(self) -> str:
		return self.name


FP32 = NumberFormat("fp32", 5e-5, 10, "FLOAT", runs_on_the_cpu=True)
# Its share of the spread is no less because a sound ResNet-50 errs by 6% of what its logits move between noises.
FP16 = NumberFormat("fp16", 1e-2, 10, "FLOAT16", can_overflow=True, runs_on_the_cpu=True)
BF16 = NumberFormat("bf16", 5e-2, 2, "BFLOAT16", first_gpu=(8, 0))
INT8 = NumberFormat("int8", 2e-2, 3, "INT8", largest_code=127, first_gpu=(6, 1), can_overflow=True)
FP8 = NumberFormat("fp8", 1e-1, 1, "FLOAT8E4M3FN", largest_code=448, first_gpu=(8, 9), can_overflow=True)
FORMATS = {row.name: row for row in (FP32, FP16, BF16, INT8, FP8)}
"""The precisions that an export can end up in, by name."""

BEST = NumberFormat("best", FP16.tolerance, FP16.spreads, FP16.onnx_type, can_overflow=True)
"""The request to try each of them, all held to one standard, and to keep the fastest."""
CHOICES = {**FORMATS, BEST.name: BEST}
"""The values that `precision=` takes, by name."""

TF32 = NumberFormat("tf32", 5e-3, FP32.spreads, FP32.onnx_type)
"""Not a choice: what TensorRT makes of float32 convolutions and matrix products, unless it is told not to."""
