"""What a family of models tells the stages that choose the precision and build the engine."""

from dataclasses import dataclass

EXACT_OUTPUTS = ("boxes", "scores", "proposals.boxes", "proposals.scores")
"""The `exact_outputs` of a detector."""


@dataclass(frozen=True)
class Traits:
	"""Facts about an export's graph that cannot be read from it. The defaults are those of a model of no family."""

	exact_outputs: tuple[str, ...] = ()
	"""The outputs that hold boxes or their scores, whose arithmetic stays float32."""
	module_prefix: str = ""
	"""What stands before the paths of the model's modules in the graph."""
	has_known_scale: bool = False
	"""Whether the range of the inputs is defined, so that fp16 need not be tried at other scales."""
	has_box_heads: bool = False
	"""Whether linear layers lead to box arithmetic, with which a weakly typed builder must not fuse them."""
