"""Makes up inputs of any shape that look like the user's own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ..spec.shapes import Shapes, ShapeSpace

Tensors = dict[str, torch.Tensor]


class InputMaker:
    """Makes test inputs of any shape from the user's examples.

    All results are new tensors on the CPU. Randomness is seeded and private.
    """

    def __init__(self, examples: Sequence[Tensors], space: ShapeSpace) -> None:
        self._examples = [{name: tensor.detach().cpu() for name, tensor in e.items()} for e in examples]
        self._generator = torch.Generator().manual_seed(0)
        places = [places[0] for places in map(space.places, space.axes)]
        self._bounds = {name: self._bounding_axes(name, places) for name in self._examples[0]}

    def resized(self, shapes: Shapes, variant: int = 0) -> Tensors:
        """Returns the values of one example, cropped or repeated to fit."""
        example = self._examples[variant % len(self._examples)]
        return {name: self._fit(name, _resize(tensor, shapes[name]), shapes) for name, tensor in example.items()}

    def varied(self, shapes: Shapes, variant: int = 0) -> Tensors:
        """Returns inputs of these shapes with other values, of the examples' kind and within their range."""
        resized = self.resized(shapes, variant)
        return {name: self._fit(name, self._vary(name, tensor), shapes) for name, tensor in resized.items()}

    def filled(self, shapes: Shapes, variant: int = 0) -> Tensors:
        """Returns the inputs of `resized`, with the largest index or length raised to what the new shapes allow.

        Only integers that reach that bound in every example are raised. They may have reached it by chance.
        """
        tensors = self.resized(shapes, variant)
        for name, tensor in tensors.items():
            if reached := [bound for bound in self._bounds[name] if self._reaches(name, *bound)]:
                tensor.view(-1)[tensor.argmax()] = min(shapes[other][axis] - slack for other, axis, slack in reached)
        return {name: self._fit(name, tensor, shapes) for name, tensor in tensors.items()}

    def _vary(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        seen = torch.cat([example[name].flatten() for example in self._examples[:16]])
        if not seen.numel() or not tensor.numel():
            return tensor
        constant = bool((seen == seen[0]).all())
        drawn = seen[torch.randint(len(seen), tensor.shape, generator=self._generator)]
        if _is_mask(seen) and (not constant or "mask" in name.lower() or not tensor.is_floating_point()):
            return _pad_rows(tensor) if "mask" in name.lower() else tensor
        if not tensor.is_floating_point():
            return drawn
        if constant:  # a placeholder such as torch.zeros, which says nothing about real values
            noise = torch.rand(tensor.shape, generator=self._generator)
            return (noise if seen[0] == 0 else (0.5 + noise / 2) * seen[0]).to(tensor.dtype)
        # Whole numbers among floats tend to be indices, flags or padding, and infinities are masks.
        whole = tensor == tensor.round()
        if whole.all():
            return drawn if seen.isfinite().all() and len(seen.unique()) > 2 else tensor
        return torch.where(whole | (drawn == drawn.round()), tensor, _blend(tensor, drawn))

    def _bounding_axes(self, name: str, places: list[tuple[str, int]]) -> list[tuple[str, int, int]]:
        """Returns the dynamic axes that an integer input may index (slack 1) or hold lengths along (slack 0)."""
        tensors = [example[name] for example in self._examples]
        if tensors[0].is_floating_point() or not all(t.numel() for t in tensors) or all(map(_is_mask, tensors)):
            return []
        bounds = []
        for other, index in places:
            slack = min(example[other].shape[index] - int(example[name].max()) for example in self._examples)
            if slack >= 0 and tensors[0].dtype != torch.uint8:
                bounds.append((other, index, min(slack, 1)))
        return bounds

    def _reaches(self, name: str, other: str, index: int, slack: int) -> bool:
        """Returns whether the largest value is the bound in each example, as with the lengths of a padded batch."""
        return all(int(example[name].max()) == example[other].shape[index] - slack for example in self._examples)

    def _fit(self, name: str, tensor: torch.Tensor, shapes: Shapes) -> torch.Tensor:
        if (descending := _direction([example[name] for example in self._examples])) is not None:
            tensor = tensor.sort(descending=descending).values
        for other, index, slack in self._bounds[name]:
            tensor = tensor.clamp(max=shapes[other][index] - slack)
        return tensor


def _blend(tensor: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
    """Moves each value a quarter of the way to another, but no further than the middle half of all values spans.

    One feature with an offset would otherwise make the inputs, and so the outputs, seem to vary far more than they do.
    """
    some = drawn.flatten()[: 2**16]
    fractions = some[some.isfinite() & (some != some.round())].double().numpy()
    reach = float(np.ptp(np.percentile(fractions, [25, 75]))) if fractions.size else 0
    blended = 0.75 * tensor + 0.25 * drawn
    return blended.clamp(tensor - reach, tensor + reach) if reach else blended


def _resize(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    for axis, size in enumerate(shape):
        if size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor.clone(memory_format=torch.contiguous_format)


def _direction(tensors: Sequence[torch.Tensor]) -> bool | None:
    """Returns True if all descend along their last axis, False if all ascend, and otherwise None.

    Lengths and boundaries may have to be sorted.
    """
    if not tensors[0].ndim or tensors[0].is_complex() or all(map(_is_mask, tensors)):
        return None
    for descending, follows in ((True, torch.le), (False, torch.ge)):
        if all(follows(t[..., 1:], t[..., :-1]).all() for t in tensors):
            return descending if any((t != t[..., :1]).any() for t in tensors) else None
    return None


def _is_mask(tensor: torch.Tensor) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


def _pad_rows(mask: torch.Tensor) -> torch.Tensor:
    """Gives every second row of a uniform mask a padded tail, as such a mask leaves the masking untested."""
    if mask.ndim == 2 and mask.shape[1] > 1 and (mask == mask[0, 0]).all():
        mask[1::2, (mask.shape[1] + 1) // 2 :] = not mask[0, 0]
    return mask
