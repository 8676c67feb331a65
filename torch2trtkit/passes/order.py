"""The passes that lower a float32 graph for a target, in the order in which they run."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import Sequential, common

from ..spec.targets import EXPORTER_OPSET, Target, ir_version
from . import plugins, sizes
from .base import IfModified, Rewrite, When
from .decompose import decompose
from .defaults import write_out_defaults
from .downgrade import downgrade
from .fences import is_unfenced, remove_fences
from .fixed_pads import state_padded_sizes
from .folding import fold_constants
from .limits import beyond_limits, check_sizes, refuse
from .nms import marks
from .nonzero import spell_out_nonzero
from .odd_operands import rewrite_odd_operands
from .old_parsers import narrow_constants, restrict
from .resize_bounds import bound_resized_sizes
from .simplify import drop_needless_zeroing, simplify
from .small_integers import has_small_integers, widen_integers
from .tidy import tidy
from .workarounds import avoid_flaws, supply_missing


def passes_for(target: Target, opset: int, problems: Sequence[str] = ()) -> Sequential:
	"""Returns the passes that `target` needs at `opset`, as one pass. `problems` are those that capture found."""
	fold_and_infer = Sequential(  # folds what a pass left constant, and gives its new values types and shapes
		Rewrite(fold_constants),
		Rewrite(tidy),
		common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False),
	)
	always = True
	table = [  # whether the target needs the pass, and the pass
		(always, Rewrite(sizes.floor_size_divisions)),
		(always, Rewrite(simplify)),
		(always, IfModified(Rewrite(rewrite_odd_operands), fold_and_infer)),
		(always, IfModified(Rewrite(drop_needless_zeroing), fold_and_infer)),
		(not target.needs_fences, When(is_unfenced, Rewrite(remove_fences), fold_and_infer)),
		(always, IfModified(Rewrite(supply_missing, target), fold_and_infer)),
		("NonZero" in target.missing and target.sizes_from_data, Rewrite(spell_out_nonzero)),
		(always, Rewrite(_check_limits, target, opset, problems)),
		(always, When(has_small_integers, fold_and_infer, Rewrite(widen_integers))),
		(always, When(_has_untyped_values, fold_and_infer)),
		(target.flaws, IfModified(Rewrite(avoid_flaws, target.flaws), fold_and_infer)),
		(always, Rewrite(sizes.spell_out_size_arithmetic)),
		(target.sizes_from_data, Rewrite(sizes.keep_inputs_on_the_gpu)),
		(always, Rewrite(decompose, opset, target.decomposed)),
		(always, Rewrite(write_out_defaults)),
		(target.restricted, Sequential(fold_and_infer, Rewrite(restrict, target.restricted))),
		(opset < EXPORTER_OPSET, Sequential(fold_and_infer, Rewrite(downgrade, opset, target.outdated))),
		(always, Rewrite(_set_ir_version, opset)),
		(always, fold_and_infer),
		(target.rtx, IfModified(Rewrite(bound_resized_sizes), fold_and_infer)),
		(target.rtx, Rewrite(state_padded_sizes)),
		(always, Rewrite(plugins.define)),
		(always, Rewrite(marks.settle)),
		(not target.buildable, Rewrite(narrow_constants)),
		(not target.buildable, Rewrite(check_sizes, target)),  # no builder will be there to say so
	]
	return Sequential(*(one for is_needed, one in table if is_needed))


def _check_limits(model: ir.Model, target: Target, opset: int, problems: Sequence[str]) -> None:
	refuse([*problems, *beyond_limits(plugins.for_tensorrt(marks.settled(model)), target, opset)], target)


def _has_untyped_values(model: ir.Model) -> bool:
	return any(value.dtype is None for node in model.graph.all_nodes() for value in node.inputs if value)


def _set_ir_version(model: ir.Model, opset: int) -> None:
	model.ir_version = ir_version(opset)
