"""ONNX's STFT as a matrix product over the signal's frames."""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import INT64, Builder, argument, attribute, constant, operand


def spell_out_unusual_stft(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Spells out all but the STFT of a real signal with a constant step and window."""
	is_fixed = all(constant(value) is not None for value in node.inputs[1:] if value is not None)
	return None if is_fixed and _parts(node) == 1 else spell_out_stft(node, op)


def spell_out_stft(node: ir.Node, op: Builder) -> ir.Value:
	"""Writes an STFT as a matrix product over the signal's frames.

	It takes real and complex signals, and any step and window. The length of a frame must be fixed.
	"""
	signal = operand(node)
	window = argument(node, 2)
	dtype = operand(node).dtype
	length = _frame_length(node)
	parts = _parts(node)
	step = op("Reshape", op.cast(operand(node, 1), INT64), [])
	count = op("Add", op("Div", op("Sub", op.size(signal, 1), length), step), 1)
	places = op("Add", op("Mul", op.places(count, 1), step), np.arange(length))
	frames = op("Gather", op("Reshape", signal, [0, 0, parts]), places, axis=1)
	if window is not None:
		frames = op("Mul", frames, op("Reshape", window, [length, 1]))

	terms = length // 2 + 1 if attribute(node, "onesided", 1) else length
	turns = np.exp(-2j * np.pi * (np.outer(np.arange(length), np.arange(terms)) % length) / length)
	by_part = np.stack([turns, 1j * turns][:parts], 1)
	matrix = np.stack([by_part.real, by_part.imag], -1).reshape(length * parts, terms * 2)
	product = op("MatMul", op("Reshape", frames, [0, 0, length * parts]), op.constant(matrix, dtype))
	return op("Reshape", product, [0, 0, terms, 2])


def _parts(node: ir.Node) -> int:
	"""1 for a real signal, and 2 for a complex one."""
	shape = operand(node).shape
	if edit.rank(node) == 2:
		return 1
	if shape is None or not isinstance(parts := shape[2], int):
		raise edit.refusal(node, "has a signal that may be real or complex")
	return parts


def _frame_length(node: ir.Node) -> int:
	if (stated := constant(argument(node, 3))) is not None:
		return int(stated.item())
	window = argument(node, 2)
	if window is None or window.shape is None or not isinstance(length := window.shape[0], int):
		raise edit.refusal(node, "has frames whose length is computed at run time")
	return length
