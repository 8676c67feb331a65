"""Draws a model's lines from a seed, and makes a module of them."""

import random
import re

import torch
from torch import nn

from .lines import KINDS

AXES = {0: (1, 2, 4), 2: (16, 32, 48), 3: (16, 40, 56)}
_EVERY_SIDE = [(1 + step % 3, 3, 16 + step % 33, 16 + step) for step in range(41)] + [(4, 3, 48, 16), (1, 3, 16, 56)]
_CHOICE = re.compile(r"\{(.*?)\}")
_LAYER = re.compile(r"<(\w+\(.*?\))>")


def source_of(lines: list[str]) -> str:
	"""Returns the source of a module `Net` that runs a convolution and then `lines`."""
	layers = []

	def attribute(match: re.Match[str]) -> str:
		layers.append(f"self.layer{len(layers)} = nn.{match[1]}")
		return layers[-1].split()[0]

	body = []
	for line in ["x = skip = <Conv2d(3, 4, 3, padding=1)>(x)", *lines]:
		for statement in _LAYER.sub(attribute, line).split("; "):
			if re.search(r"\b[nchw]\b", statement):
				body.append("n, c, h, w = x.shape")
			body.append(re.sub(r"^(if .*?): (?=x =)", r"\1:\n\t\t\t", statement))
	head = "import math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n\nclass Net(nn.Module):"
	init = "\n\t\t".join(["def __init__(self):", "super().__init__()", *layers])
	forward = "\n\t\t".join(["def forward(self, x):", *body, "return x"])
	return f"{head}\n\t{init}\n\n\t{forward}\n"


def model_of(lines: list[str], filename: str = "<model>") -> nn.Module:
	"""Returns the module of `lines`, with seeded weights. Errors look for its source in `filename`."""
	namespace = {"__name__": "random_model"}
	exec(compile(source_of(lines), filename, "exec"), namespace)
	torch.manual_seed(0)
	return namespace["Net"]().eval()


@torch.no_grad()
def is_valid(lines: list[str]) -> bool:
	"""Tells whether `lines` leave sides that any line can take, and small ones, at every height and every width."""
	model = model_of(lines)
	sides = (side for shape in _EVERY_SIDE for side in model(torch.zeros(shape)).shape[2:])
	return all(5 <= side <= 128 for side in sides)


def draw(seed: int) -> list[str]:
	"""Returns the three to six lines of the model with this seed."""
	rng = random.Random(seed)
	count = rng.randint(3, 6)
	lines: list[str] = []
	while len(lines) < count:
		line = rng.choice(KINDS[rng.choice(["layer", *KINDS])])
		choices = [rng.choice(options.split("|")) for options in _CHOICE.findall(line)]
		line = _CHOICE.sub("{}", line).format(*choices).replace("$", "".join(choices[:1]))
		if is_valid([*lines, line]):
			lines.append(line)
	return lines
