"""The user's model with replacements in place, for as long as it is needed."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from ..errors import ExportError, summarize
from ..inputs.examples import Examples
from ..modules import Upsample, swap
from ..provenance import causes, source
from ..spec.targets import Target
from .model import borrowed
from .placement import FAILS, runs_on_cpu
from .saved import check_programs, is_saved, run_stepwise
from .state.find_state import State


class Swapped:
	"""The user's model with its modules replaced for the length of a block.

	Unlike `swap_modules` this copies no weights, and works on models that cannot be copied.
	"""

	def __init__(self, model: nn.Module, target: Target, made: swap.Replacements | None = None) -> None:
		"""`made` holds replacements beyond the registered ones."""
		self.original = model
		self._target = target
		self._made = made or {}
		self.lines: list[str] = []
		"""What was swapped, once `applied` has been entered."""
		self.notes: list[str] = []
		"""The checks on values that a TorchScript module makes and its trace has left out."""
		check_programs(model)

	@contextmanager
	def applied(self) -> Iterator[nn.Module]:
		"""Yields the model in eval mode with the replacements in place, and restores it afterwards."""
		with borrowed(self.original):
			try:
				root, self.lines = swap.swap_in_place(self.original, self._made)
			except Exception as error:
				line = source.of_exception(error)
				raise ExportError(
					"a registered replacement could not be made.",
					line,
					summarize(error),
					remedy=None if line else causes.OUR_FAULT,
				) from error
			for module in root.modules():
				if isinstance(module, Upsample):
					module._as_resize = self._target.fast_resize
			run_stepwise(root, self.notes)
			try:
				yield root
			except ExportError as error:
				if isinstance(error.__cause__, ExportError) and self._has_saved_parts():  # which is the more exact
					raise error.__cause__ from None
				raise

	def captures_on_cpu(self, examples: Examples, state: State) -> bool:
		"""Returns whether to capture on the CPU. Raises if the example fails, and says whose fault that is.

		The search for `state` has run the model already, but without replacements.
		"""
		try:
			with self.applied() as root:
				if state.on_cpu is not None and not self.lines:
					return state.on_cpu
				return runs_on_cpu(root, examples) and not state.autocasts_on_gpu
		except ExportError as error:
			if error.what != FAILS or not (self.lines or self._has_saved_parts()):
				raise
			runs_on_cpu(self.original, examples)
			raise self._not_the_models_fault(error) from error.__cause__

	def _has_saved_parts(self) -> bool:
		return any(map(is_saved, self.original.modules()))

	def _not_the_models_fault(self, error: ExportError) -> ExportError:
		if not self.lines:
			what = "the model runs in PyTorch, but torch2trtkit fails to follow its saved graph."
			return ExportError(what, *error.evidence, remedy=causes.OUR_FAULT)
		kinds = (type(new) for old, new in self._made.items() if new is not old)
		registered = dict.fromkeys(kind.__name__ for kind in kinds if not kind.__module__.startswith("torch2trtkit."))
		return ExportError(
			"the model runs in PyTorch, but fails once its modules are replaced for the export.",
			*error.evidence,
			*self.lines[:5],
			remedy=f"Check the replacements that you registered: {', '.join(registered)}."
			if registered
			else causes.OUR_FAULT,
		)
