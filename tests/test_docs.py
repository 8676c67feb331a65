"""The examples in the documentation run."""

import re
import shlex
from pathlib import Path

import pytest

from torch2trtkit.cli import main

ROOT = Path(__file__).parents[1]


def run_examples(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    return names


def run_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    return [main(shlex.split(line)[1:]) for line in "".join(blocks).replace("\\\n", "").splitlines()]


@pytest.mark.builds
def test_from_the_command_line_to_triton(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_commands("docs/cli.md") + run_commands("docs/triton.md") == [0, 0, 0]


@pytest.mark.builds
def test_onnx_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "was baked" in run_examples("docs/onnx-files.md")["export"].report.repairs[-1]
    assert run_commands("docs/onnx-files.md") == [0]


@pytest.mark.builds
def test_readme(tmp_path, monkeypatch, best_status):
    pytest.importorskip("torchvision")
    monkeypatch.chdir(tmp_path)
    assert run_examples("README.md")["export"].status == best_status


def test_exporting():
    assert run_examples("docs/exporting.md")["build"].workspace == 2**32


def test_extending(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch2trtkit.operators.extend._rules", {})
    assert run_examples("docs/extending.md")["export"].status == "onnx"


def test_modules():
    names = run_examples("docs/modules.md")
    assert names["doubled"].equal(names["matched"]) and type(names["swapped"][1]).__name__ == "Hardtanh"


def test_detection():
    assert run_examples("docs/detection.md")["first_image"].shape == (100, 4)
