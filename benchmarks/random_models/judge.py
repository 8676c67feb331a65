"""Exports a model, judges it on inputs that the export never saw, and shrinks a failure."""

import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

import torch2trtkit

from .models import AXES, is_valid, model_of, source_of


class Outcome(NamedTuple):
	"""`verdict` is "right", "refused", "caught" (by the export's own check), "crashed" or "wrong"."""

	verdict: str
	detail: str


@torch.no_grad()
def judge(lines: list[str], seed: int, onnx_target: str | None = None) -> Outcome:
	"""Builds an engine, or only an ONNX file for `onnx_target`. Runs the engine if it can run, and else the file."""
	with tempfile.TemporaryDirectory() as folder:
		source = Path(folder, "net.py")
		source.write_text(source_of(lines), encoding="utf-8")
		model = model_of(lines, str(source))
		example = torch.randn(2, 3, 32, 40)
		try:
			if onnx_target:
				export, name, options = torch2trtkit.export_onnx, "net.onnx", {"target": onnx_target, "progress": False}
			else:
				limit = 600 if torch.cuda.is_available() else 60  # so that a builder that hangs costs one seed
				build = torch2trtkit.BuildOptions(progress=False, cache=False, time_limit=limit)
				export, name, options = torch2trtkit.export_engine, "net.engine", {"build": build}
			status = export(model, example, Path(folder, name), dynamic_axes={"x": AXES}, **options).status
			on_gpu = status == "verified"
			loaded = (torch2trtkit.load_engine if on_gpu else torch2trtkit.load_onnx)(Path(folder, name))
			rng = random.Random(seed)
			for _ in range(12):
				n, h, w = (rng.randint(low, high) for low, _, high in AXES.values())
				x = torch.randn(n, 3, h, w)
				actual = loaded(x.cuda() if on_gpu else x).cpu()
				expected = model(x)
				if actual.shape != expected.shape:
					return Outcome("wrong", f"{list(x.shape)} gives {list(actual.shape)}, not {list(expected.shape)}")
				error = (actual - expected).abs().max() / expected.abs().max().clamp(min=1e-3)
				if not error <= (1e-2 if on_gpu else 1e-3):  # engines use TF32 by default
					return Outcome("wrong", f"{list(x.shape)} is off by {error:.2g} of the largest value")
		except torch2trtkit.ExportError as error:
			return Outcome("caught" if isinstance(error, torch2trtkit.VerificationError) else "refused", str(error))
		except Exception as error:
			return Outcome("crashed", repr(error))
	return Outcome("right", status)


def shrink(lines: list[str], outcome: Outcome, seed: int, onnx_target: str | None) -> tuple[list[str], Outcome]:
	"""Drops lines until none can go without changing the verdict."""
	for index in reversed(range(len(lines))):
		fewer = lines[:index] + lines[index + 1 :]
		if fewer and all(is_valid(fewer[: end + 1]) for end in range(index, len(fewer))):
			found = judge(fewer, seed, onnx_target)
			if found.verdict == outcome.verdict:
				return shrink(fewer, found, seed, onnx_target)
	return lines, outcome
