"""Every private name of torch and torchvision that the package relies on. Run this first with a new torch.

It imports nothing of the package, so that it still names all that has moved when the package fails to import.
"""

import ast
import inspect
import pkgutil
from functools import cache
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from torch import nn

SHAPES = "torch.fx.experimental.symbolic_shapes"
EXPORTER = "torch.onnx._internal.exporter"

NAMES = {
	"torch": "_assert _check _lazy_clone _shape_as_tensor istft topk",
	"torch:SymBool": "__repr__",
	"torch:SymFloat": "__repr__",
	"torch:SymInt": "__hash__ __repr__",
	"torch:Tensor": "_base _version topk",
	"torch:backends": "cuda.matmul.fp32_precision cudnn.conv.fp32_precision cudnn.rnn.fp32_precision cudnn.allow_tf32",
	"torch:backends.mkldnn": "conv.fp32_precision matmul.fp32_precision rnn.fp32_precision",
	"torch:ops.aten": """
		_assert_scalar _assert_tensor_metadata
		_adaptive_avg_pool2d _adaptive_avg_pool3d _cdist_forward _conj_physical _fft_c2c _fft_c2r _fft_r2c
		_pdist_forward _to_copy _unique2 _unsafe_view _upsample_bicubic2d_aa _upsample_bilinear2d_aa
	""",
	"torch._C": """
		_accelerator_synchronizeDevice _jit_debug_module_iterators _jit_pass_inline _should_allow_numbers_as_tensors
		_data_address _is_cow_tensor Graph OptionalType parse_schema
	""",
	"torch._C:ScriptModule": "_get_forward_hooks _get_forward_pre_hooks _get_method _method_names _type",
	"torch._dynamo.config": "patch rewrite_assert_with_torch_assert",
	"torch._meta_registrations": "pooling_output_shape_pad_lr",
	"torch._ops": "OpOverload OpOverloadPacket",
	"torch._refs": "tensor",
	"torch._subclasses": "fake_impls.op_implementations_dict",
	"torch._subclasses.fake_tensor": "FakeTensor.numpy FakeTensor.tolist is_fake",
	"torch._utils": "_rebuild_parameter _rebuild_tensor_v2 _rebuild_tensor_v3",
	"torch.distributions": "Distribution._validate_args",
	"torch.export._unlift": "_StatefulGraphModule",
	"torch.fx._pytree": "tree_flatten_spec",
	"torch.fx.experimental._config": "backed_size_oblivious patch",
	"torch.fx.experimental.proxy_tensor": "get_proxy_mode get_proxy_slot",
	"torch.fx.experimental.sym_node": "SymNode.guard_bool SymNode.has_hint",
	SHAPES: """
		GuardOnDataDependentSymNode ShapeEnv.create_symbol free_unbacked_symbols make_symbol statically_known_true
		guard_or_false
	""",
	"torch.nn": "Module.__setattr__ Module._compiled_call_impl",
	"torch.nn.modules.transformer": "_detect_is_causal_mask",
	f"{EXPORTER}._core": "_handle_call_function_node_with_lowering _set_shape_type",
	f"{EXPORTER}._decomp": "create_onnx_friendly_decomposition_table",
	f"{EXPORTER}._errors": "DispatchError",
	f"{EXPORTER}._registration": "ONNXRegistry.from_torchlib",
	"torch.utils._python_dispatch": "TorchDispatchMode",
	"torch.utils._pytree": "tree_leaves tree_map tree_map_only",
	"torch.utils._sympy.interp": "_run_sympy_handler sympy_interp",
	"torch.utils._sympy.printers": "PythonPrinter",
	"torch.utils._sympy.value_ranges": "ValueRanges bound_sympy sympy_interp",
	"torchvision.ops.boxes": "_batched_nms_coordinate_trick _batched_nms_vanilla",
}
"""What is imported, called or patched, by its module."""

WITH_CUDA = {"torch._C": "_cuda_getCurrentRawStream _cuda_synchronize"}

IN_STACKS = {
	"torch._decomp": "decompositions._log_softmax decompositions._softmax",
	"torch._meta_registrations": "meta_copy_",
	"torch._subclasses.fake_impls": "__file__",
	"torch.export._trace": "_export",
	"torch.fx": "Interpreter.run_node",
	"torch.fx.experimental.sym_node:SymNode": "expect_true guard_float guard_int",
}
"""The functions and files that `capture.sizes.guard_log` knows by their names in a stack."""

PARAMETERS = {
	"torch:save": "_use_new_zipfile_serialization",
	f"{SHAPES}:ShapeEnv.evaluate_expr": "hint",
	f"{EXPORTER}._core:_handle_call_function_node_with_lowering": "model node graph_like",
	f"{EXPORTER}._core:_set_shape_type": "complex_to_float",
	f"{EXPORTER}._registration:ONNXRegistry.from_torchlib": "opset_version",
	"torch.nn.modules.transformer:_detect_is_causal_mask": "mask is_causal size",
}

REDIRECTED = """
	torch:_assert torch.nn:GRU.forward torch.nn:LSTM.forward torch.nn:RNN.forward torch.nn:TransformerEncoder.forward
	torch.nn.modules.transformer:_detect_is_causal_mask torch.nn.utils.rnn:pack_padded_sequence
	torch.nn.utils.rnn:pad_packed_sequence torchvision.ops:batched_nms
"""
"""Their code is swapped, which takes a Python function with no closure."""


@cache
def traced():
	"""Returns a fake input with a dynamic size, and the mode that traced it."""
	seen = []

	class Model(nn.Module):
		def forward(self, x):
			seen.append((x, pkgutil.resolve_name("torch.fx.experimental.proxy_tensor:get_proxy_mode")()))
			return x + 1

	torch.export.export(Model(), (torch.ones(3),), dynamic_shapes=({0: torch.export.Dim.AUTO},), strict=False)
	return seen[0]


def custom_operator():
	@torch.library.custom_op("private_names::double", mutates_args=())
	def double(x: torch.Tensor) -> torch.Tensor:
		return x * 2

	return double


ATTRIBUTES = {
	"a module": (nn.Module, "_buffers _forward_hooks _forward_pre_hooks _modules _parameters"),
	"a compiled module": (lambda: torch.compile(nn.ReLU(), backend="eager"), "_orig_mod"),
	"a TorchScript module": (lambda: torch.jit.script(nn.ReLU()), "_c"),
	"a program's module": (lambda: torch.export.export(nn.ReLU(), (torch.ones(3),)).module(), "_guards_fn _in_spec"),
	"a state dict": (lambda: nn.ReLU().state_dict(), "_metadata"),
	"an operator": (lambda: torch.ops.aten.add.Tensor, "_schema.arguments _schema.is_mutable _schema.returns"),
	"a custom operator": (custom_operator, "_opoverload"),
	"the exporter's registry": (lambda: pkgutil.resolve_name(f"{EXPORTER}._registration:ONNXRegistry")(), "functions"),
	"a symbolic size": (lambda: traced()[0].shape[0], "node._expr node.expr node.hint node.shape_env"),
	"a shape environment": (
		lambda: traced()[0].fake_mode.shape_env,
		"_suppress_guards_tls deferred_runtime_asserts evaluate_expr guards replace replacements var_to_range",
	),
	"a trace's proxy mode": (lambda: traced()[1], "tracer.graph tracer.module_stack tracer.path_of_module"),
}
"""What only an instance has, with the way to make one."""


def lacking(make, names):
	"""Returns those of the dotted `names` that the result of `make` does not have."""
	try:
		holder = make()
	except (AttributeError, ImportError):
		return names.split()
	missing = []
	for name in names.split():
		try:
			attrgetter(name)(holder)
		except AttributeError:
			missing.append(name)
	return missing


def moved(table):
	return [
		f"{place}.{name}"
		for place, names in table.items()
		for name in lacking(lambda place=place: pkgutil.resolve_name(place), names)
	]


def test_torch_has_every_name_that_is_relied_on():
	gone = moved(NAMES) + moved(IN_STACKS) + moved(WITH_CUDA if torch.backends.cuda.is_built() else {})
	gone += [f"{name} of {what}" for what, (make, names) in ATTRIBUTES.items() for name in lacking(make, names)]
	assert not gone, f"torch {torch.__version__} has moved:\n" + "\n".join(gone)


def test_a_name_that_has_moved_is_named():
	table = {"torch": "topk _nothing", "torch._nowhere": "first"}
	assert moved(table) == ["torch._nothing", "torch._nowhere.first"]


@pytest.mark.parametrize("function", PARAMETERS)
def test_a_function_still_takes_its_parameters(function):
	assert set(PARAMETERS[function].split()) <= set(inspect.signature(pkgutil.resolve_name(function)).parameters)


@pytest.mark.parametrize("name", REDIRECTED.split())
def test_a_function_can_still_be_redirected(name):
	function = pkgutil.resolve_name(name)
	assert inspect.isfunction(function) and function.__closure__ is None


def test_the_tables_have_every_private_name_in_the_folder():
	listed = [*NAMES, *NAMES.values(), *WITH_CUDA.values(), *(names for _, names in ATTRIBUTES.values())]
	known = set(" ".join(listed).replace(".", " ").replace(":", " ").split())
	used = set()
	for path in (Path(__file__).parents[2] / "torch2trtkit" / "torch_compat").glob("*.py"):
		for node in ast.walk(ast.parse(path.read_text())):
			if isinstance(node, ast.ImportFrom) and node.module.startswith("torch") and is_private(node.module):
				used.update(node.module.split("."), (alias.name for alias in node.names))
			elif isinstance(node, ast.alias):
				used.update(filter(is_private, node.name.split(".")))
			elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") not in ("self", "sys"):
				used.update(filter(is_private, [node.attr]))
			elif isinstance(node, ast.Constant) and str(node.value).isidentifier():
				used.update(filter(is_private, [str(node.value)]))
	assert used - known == {"_changes", "_replacement", "_"}  # the package's own, and a separator


def is_private(name):
	return any(part == "experimental" or (part[0] == "_" and part[:2] != "__") for part in name.split("."))
