"""The manual stays short, its links lead somewhere, and its examples run."""

import re
import shlex
from pathlib import Path

import pytest
import torch

import torch2trtkit
from torch2trtkit import modules
from torch2trtkit.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))
DOCUMENTS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *PAGES]
every_document = pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)


def read(page, section=None):
	"""The text of a page, or of its second-level section with that heading."""
	text = (ROOT / page).read_text(encoding="utf-8")
	return text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text


def prose(page):
	return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
	headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
	return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
	return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


def run_examples(page, section=None):
	names = {}
	for code in re.findall(r"```python\n(.*?)```", read(page, section), re.DOTALL):
		exec(code, names)
	return names


def run_commands(page, section):
	blocks = re.findall(r"```sh\n(.*?)```", read(page, section), re.DOTALL)
	return [main(shlex.split(line, comments=True)[1:]) for line in "".join(blocks).replace("\\\n", "").splitlines()]


def test_the_readme_is_short():
	assert len(read("README.md").split()) <= 700


def test_the_manual_is_short():
	assert len(PAGES) <= 15
	assert sum(len(read(page).split()) for page in PAGES) <= 17_000


def test_the_readme_lists_every_page():
	assert {f"docs/{page.name}" for page in PAGES} <= set(links("README.md"))


@every_document
def test_links_and_anchors_exist(document):
	for link in links(document):
		file, _, anchor = link.partition("#")
		target = document.parent / file if file else document
		assert target.exists(), link
		assert not anchor or anchor in anchors(target), link


def test_every_public_name_is_documented():
	manual = "".join(map(read, PAGES))
	names = {*torch2trtkit.__all__, *modules.__all__}
	assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []


def test_the_architecture_page_has_the_layers_that_are_checked():
	listed = re.search(r"^layers = \[(.*?)\]", read("pyproject.toml"), re.DOTALL | re.MULTILINE)[1]
	checked = [set(re.findall(r"\w+", row)) for row in re.findall(r'"(.*)"', listed)]
	cells = re.findall(r"^\| (`.*?) \|", read("docs/architecture.md", "Layers"), re.MULTILINE)
	assert [set(re.findall(r"\w+", cell)) for cell in cells] == checked


def test_the_architecture_page_names_files_that_exist():
	paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", prose("docs/architecture.md"))
	assert paths
	assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "torch2trtkit" / path).exists()] == []


@pytest.mark.builds
def test_from_the_command_line_to_triton(tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)
	assert run_commands("docs/cli.md", "export") + run_commands("docs/deploying.md", "Triton") == [0, 0, 0]


def test_resave(tmp_path, monkeypatch):
	from safetensors.torch import save_file

	monkeypatch.chdir(tmp_path)
	weights = {"module.weight": torch.ones(2)}
	torch.save(weights, "new.pth")
	save_file(weights, "model.safetensors")
	assert run_commands("docs/cli.md", "resave") == [0, 0, 0]
	assert list(torch.load("model.pth")) == ["weight"]


@pytest.mark.builds
def test_onnx_files(tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)
	assert "was baked" in run_examples("docs/deploying.md")["export"].report.repairs[-1]
	assert run_commands("docs/deploying.md", "ONNX files") == [0]


@pytest.mark.builds
def test_readme(tmp_path, monkeypatch, best_status):
	pytest.importorskip("torchvision")
	monkeypatch.chdir(tmp_path)
	assert run_examples("README.md")["export"].status == best_status


def test_exporting():
	assert run_examples("docs/exporting.md")["build"].workspace == 2**32


def test_compile():
	names = run_examples("docs/compile.md")
	assert len(names["found"].obstacles) == 1 and names["result"].shape == (2, 64)


def test_precision():
	names = run_examples("docs/precision.md")
	assert "head" in names["precision"].keep_fp32
	assert names["agreement"](torch.eye(2), torch.ones(2, 2)) == 0.5


def test_your_own_operators(tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)
	monkeypatch.setattr("torch2trtkit.operators.extend._rules", {})
	assert run_examples("docs/operators.md", "Your own operators")["export"].status == "onnx"


def test_modules():
	names = run_examples("docs/operators.md", "Drop-in modules")
	assert names["doubled"].equal(names["matched"]) and type(names["swapped"][1]).__name__ == "Hardtanh"


def test_detection():
	assert run_examples("docs/detection.md")["first_image"].shape == (100, 4)
