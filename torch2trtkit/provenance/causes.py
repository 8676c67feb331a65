"""Words the cause and the remedy of a refusal. In each table, the first pattern that fits decides."""

import re
import traceback
from itertools import takewhile
from typing import Any

from ..errors import ExportError, summarize
from . import source

UNTRACED = "torch.export cannot capture the model."
OUR_FAULT = "The fault is in torch2trtkit, not in the model; please report it."
_AT_ONCE = "Apply the step to the whole tensor at once."
_TRANSLATE = "write it in torch's operators with register_translation."
_IN_TORCH = "Use torch's own function on a tensor there, or run that step before or after the model."
_MASK = "Keep every element, and mask with torch.where instead of selecting."
_VALUES = {
	r"\bwhile\b|specialized.*\n.*\brange\(": (
		"loops as often as a tensor's value says",
		"Loop a fixed number of times, and keep what is finished with torch.where(go_on, step(x), x).",
	),
	r"call:(unbind|tolist)": ("goes through elements whose number depends on the data", _AT_ONCE),
	r"call:__getitem__.*specialized": ("has an index that torch reads as a number", "Write x[i] as x[i[None]][0]."),
	r"call:(?!__(bool|float|index|int|len)__)": ("gives an operator a size that depends on the data", _MASK),
	r"Size-like symbols: u": ("tests how many elements the data selects", _MASK),
	r"specialized integer.*\n.*\[": ("indexes a list with a tensor's value", "Use torch.stack(items)[i[None]][0]."),
	r"sorted\(|call:__float|specialized": ("hands a tensor's value to a Python function", _IN_TORCH),
	"": ("uses a tensor's value to branch", "Compute both sides and choose with torch.where, or use torch.cond."),
}
_ERRORS = {
	r"\.numpy\(\) is not": ("hands a tensor to NumPy, or to a library that uses it", _IN_TORCH),
	"data pointer": ("reads a tensor's memory, as a kernel does", f"Make it a custom_op with a fake, and {_TRANSLATE}"),
	"fake impl": ("calls a custom operator of unknown shapes", f"Give it a register_fake, and {_TRANSLATE}"),
	"__format__": ("writes a tensor's value as text", "Put that under `if not torch.compiler.is_exporting():`."),
	"can be a key": ("uses a tensor's value or a dynamic size as a key", "Keep the entries in a tensor, and index it."),
	r"Error.*Sym(Int|Float)": ("hands a dynamic size or a value to a function of plain numbers", _IN_TORCH),
}
_SIZES = {
	r"^BAKED.*\bfor\b|\bwhile\b": ("the model loops over it", _AT_ONCE),
	r"\b(split|chunk|unbind|tolist)\(": ("it sets a number of pieces", "Slice or reshape instead."),
	"^REQUIREMENT": ("an operator needs a certain size", "Take that size from x.shape, or resize first."),
	"^BAKED": ("the model makes a plain number of it", "Compute with +, -, * and //, or with torch's functions."),
	"": ("the graph depends on its size", "Take one path for all sizes."),
}
_OPERATORS = {
	"would need|up to": "Make that tensor smaller, or narrow or fix its axes in `dynamic_axes`.",
	"on complex": "Compute it from .real and .imag.",
	"sparse": "Use dense tensors.",
	"quantize": 'Export the model while it is fake-quantized, or the float model with precision="int8".',
	r"^(?!aten|prims)\w+\.\w+ has no": f"Say what it computes: {_TRANSLATE}",
	"": "Write that line with other operators, move it out of the model, or use register_translation.",
}
_INTERNALS = (
	r"(?m)^In node \d+ with name.*Invalid Node.*|^.*(While parsing node|cudaError 35).*|^.*Error Code \d+: |"
	r"^In node .*?\): [A-Z_]+: | In \S+ at \S+:\d+"
)


def _look_up(table: dict[str, Any], text: str) -> Any:
	return next((row for pattern, row in table.items() if re.search(pattern, text)), None)


def _code(line: str | None) -> str:
	return (line or "").rpartition(":  ")[2].partition("#")[0]


def of_trace(error: BaseException, model: Any, on_value: bool) -> ExportError:
	"""Returns the refusal for an error in a trace. `on_value` says that torch lacked a tensor's value."""
	line = source.of_exception(error, model)
	frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
	inner = takewhile(lambda frame: not source.is_model_frame(frame), reversed(frames))
	calls = [f.f_locals.get("func") for f in inner if f.f_code.co_name == "__torch_function__"]
	call = f"call:{getattr(calls[-1], '__name__', '')}" if calls else ""
	row = _look_up(_VALUES if on_value else _ERRORS, f"{call} {summarize(error)}\n{_code(line)}")
	if row is None:
		return ExportError(UNTRACED, line, summarize(error), remedy=_IN_TORCH)
	return ExportError(f"the model {row[0]}, and an engine cannot follow that.", line, remedy=row[1])


def of_size(kind: str, line: str | None) -> tuple[str, str]:
	"""Returns why a guard of that kind has fixed a size, and the remedy."""
	return _look_up(_SIZES, f"{kind} {_code(line)}")


def of_operator(problem: str) -> ExportError:
	"""Returns the refusal for a line with an operator's problem indented below it. A remedy may follow a semicolon."""
	line, _, text = problem.rpartition("\n  ")
	cause, _, own = text.partition("; ")
	remedy = f"{own[0].upper()}{own[1:].rstrip('.')}." if own else _look_up(_OPERATORS, cause)
	return ExportError(re.sub(r"^(aten|prims)\._?", "", cause), line, remedy=remedy)


def of_tensorrt(message: str) -> str:
	"""Returns an error of TensorRT's without its codes and the places in its source."""
	return re.sub(_INTERNALS, "", message).strip()
