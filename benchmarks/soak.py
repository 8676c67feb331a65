"""Calls the engine of examples.resnet18 10,000 times from 4 threads over changing shapes.

Checks every result against PyTorch, and that GPU memory stays flat.

python -m benchmarks.soak [--engine PATH] [PHOTO ...]
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from examples import resnet18
from torch2trtkit import load_engine

THREADS = 4
ROUNDS = 10
CALLS = 250
TOLERANCE = 1e-2
"""For the root mean square error of each row of logits, relative to the row's own."""
SLACK_MIB = 64
"""The cache holds buffers for whichever shapes are frequent, so memory moves a little with them."""


def used_mib() -> float:
	"""Returns the MiB in use on the GPU, with TensorRT's allocations and without torch's idle blocks."""
	torch.cuda.synchronize()
	torch.cuda.empty_cache()
	free, total = torch.cuda.mem_get_info()
	return (total - free) / 2**20


def main() -> int:
	"""Runs the rounds of calls. Returns 1 if a result was wrong or memory grew, else 0."""
	arguments = resnet18.parse_arguments(__doc__)
	model, images = resnet18.load(arguments.photos)
	images = torch.cat([images, images.flip(3), images.flip(2), images.flip(2, 3)])
	with torch.no_grad():
		expected = model(images).cuda()
		images = images.cuda()
	engine = load_engine(arguments.engine)
	streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(THREADS - 1))]

	def work(thread: int, number: int) -> float:
		"""Makes one thread's calls, and returns their worst error. It waits for the GPU only after the last."""
		rng = random.Random(thread * ROUNDS + number)
		favourites = random.Random(number).sample(range(1, 33), 4)  # new ones each round, to force evictions
		with torch.cuda.stream(streams[thread]):
			errors = []
			for _ in range(CALLS):
				size = rng.choice(favourites) if rng.random() < 0.7 else rng.randint(1, 32)
				rows = (torch.arange(size, device="cuda") + rng.randrange(len(images))) % len(images)
				difference = engine(images[rows]) - expected[rows]
				errors.append((difference.norm(dim=1) / expected[rows].norm(dim=1)).max())
			return float(torch.stack(errors).nan_to_num(torch.inf).max())

	worst = 0.0
	memory = []
	with ThreadPoolExecutor(THREADS) as pool:
		for number in range(ROUNDS):
			start = time.perf_counter()
			worst = max(worst, *pool.map(work, range(THREADS), [number] * THREADS))
			seconds = time.perf_counter() - start
			memory.append(used_mib())
			print(f"{(number + 1) * THREADS * CALLS:6} calls  error {worst:.1e}  {memory[-1]:.0f} MiB  {seconds:.1f} s")
	growth = max(memory[ROUNDS // 2 :]) - max(memory[: ROUNDS // 2])
	print(f"worst error {worst:.1e} (limit {TOLERANCE}); second half's peak memory {growth:+.0f} MiB on the first's")
	return worst > TOLERANCE or growth > SLACK_MIB


if __name__ == "__main__":
	sys.exit(main())
