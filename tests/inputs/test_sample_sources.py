"""What `samples` may be."""

import itertools
from collections import UserDict

import numpy as np
import pytest
import torch
from helpers import Pair, mlp, refused
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from torch2trtkit import export_onnx, load_onnx
from torch2trtkit.foreign.samples import read_samples
from torch2trtkit.inputs.examples import read_examples
from torch2trtkit.inputs.stream import MOST_SAMPLES
from torch2trtkit.inputs.thinned_store import ThinnedStore

X = torch.arange(36.0).view(6, 6)
LABELS = torch.arange(6)


class Rows(IterableDataset):
	def __iter__(self):
		return zip(X.double().numpy(), range(6))


class Records(Dataset):
	def __len__(self):
		return 6

	def __getitem__(self, index):
		return {"image": X[index % 6], "label": LABELS[0], "path": "a.jpg"}


SOURCES = {
	"a generator of tensors": lambda: (batch for batch in X.split(2)),
	"a generator with labels": lambda: zip(X.split(2), LABELS.split(2)),
	"a list with labels": lambda: list(zip(X.split(2), LABELS.split(2))),
	"a loader": lambda: DataLoader(TensorDataset(X, LABELS), 2),
	"a loader with no length": lambda: DataLoader(Rows(), 2, collate_fn=lambda rows: np.stack([r[0] for r in rows])),
	"a loader of dicts": lambda: DataLoader(Records(), 2),
	"a Dataset": lambda: TensorDataset(X, LABELS),
	"a Dataset of dicts": Records,
	"an IterableDataset": Rows,
	"stacked rows": lambda: X,
	"stacked batches": lambda: X.view(3, 2, 6),
	"a NumPy array": lambda: X.numpy(),
	"NumPy arrays": lambda: [batch.double().numpy() for batch in X.split(2)],
	"a mapping of stacks": lambda: UserDict(x=X, labels=LABELS),
	"mappings": lambda: [UserDict(x=batch, labels=LABELS) for batch in X.split(2)],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_source_gives_the_same_batches(kind):
	inputs = read_examples(mlp(), torch.zeros(2, 6), None, SOURCES[kind]()).inputs
	torch.testing.assert_close(inputs[1:], [{"x": batch} for batch in X.split(2)])


@pytest.mark.parametrize("kind", ["a generator with labels", "a Dataset", "an IterableDataset", "stacked rows"])
def test_a_file_takes_them_too(kind):
	samples = read_samples(SOURCES[kind](), {"x": "float32"}, {"x": (2, 6)})
	torch.testing.assert_close(list(samples), [{"x": batch} for batch in X.split(2)])


def test_rows_that_are_left_over_do_not_change_the_batch():
	inputs = read_examples(mlp(), torch.zeros(4, 6), None, X).inputs
	torch.testing.assert_close(inputs[2]["x"], X[[4, 5, 4, 5]])


@pytest.mark.parametrize(
	("samples", "message"),
	[
		("folder", "not a list of inputs"),
		([{"x": X, "why": X}], "why is not an argument"),
		([(X[0], X[0]), (X, X)], "sample 0 has no batch axis"),
		([(X.long().numpy(), X)], "x is torch.int64"),
	],
)
def test_mistakes(samples, message):
	with refused(message):
		read_examples(Pair(None), (X, X), None, samples)


def test_an_endless_iterator_is_cut_off():
	store = ThinnedStore(8)
	with pytest.warns(UserWarning, match="may be endless"):
		read_examples(mlp(), X, None, itertools.repeat(X), store)
	assert len(store) == MOST_SAMPLES and store.held() == list(range(0, MOST_SAMPLES, MOST_SAMPLES // 8))


def test_a_long_stream_is_thinned_but_for_its_extremes(onnx_path):
	samples = (torch.rand({77: 9, 131: 1}.get(n, 4), 6) * (50 if n == 201 else 1) for n in range(300))
	report = export_onnx(mlp(), torch.rand(4, 6), onnx_path, samples=samples).report
	numbers = {int(check.case.split()[1]) for check in report.checks if check.case.startswith("sample")}
	assert numbers == {*range(0, 300, 16), 77, 131, 201}
	assert load_onnx(onnx_path)(torch.rand(9, 6)).shape == (9, 3)
