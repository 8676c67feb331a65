"""The share of the slow cases that CI adds."""

import shutil
import subprocess

import pytest
import slow_share
from slow_share import SHARES, share_of_commit

CASES = """
import pytest

def test_quick(): pass

@pytest.mark.slow
@pytest.mark.parametrize("n", range(40))
def test_slow(n): pass

@pytest.mark.slow
@pytest.mark.parametrize("n", [pytest.param(0, marks=pytest.mark.gpu), pytest.param(1, marks=pytest.mark.old)])
def test_needs_more(n): pass
"""


def test_the_shares_hold_each_slow_case_once(pytester, monkeypatch):
	monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
	pytester.makeini("[pytest]\naddopts = -m 'not slow'\nmarkers =\n slow\n gpu\n old")
	pytester.makepyfile(test_cases=CASES)

	def passed(*options):
		reports = pytester.inline_run(*options, plugins=[slow_share]).listoutcomes()[0]
		return [report.head_line for report in reports]

	assert passed() == ["test_quick"]
	runs = [passed(f"--slow-share={share}") for share in range(SHARES)]
	assert {run[0] for run in runs} == {"test_quick"}
	assert sorted(name for run in runs for name in run[1:]) == sorted(f"test_slow[{n}]" for n in range(40))
	assert passed("-m", "slow", "--slow-share=3") == runs[3][1:]
	assert passed("--slow-share=commit") == runs[share_of_commit(pytester.path)]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_share_follows_the_hash(tmp_path):
	def git(*words):
		return subprocess.run(["git", *words], cwd=tmp_path, check=True, capture_output=True).stdout

	git("init")
	for message in "abc":
		git("-c", "user.name=test", "-c", "user.email=", "commit", "--allow-empty", "-m", message)
		assert share_of_commit(tmp_path) == int(git("rev-parse", "HEAD"), 16) % SHARES


def test_outside_a_checkout_the_share_follows_the_source(tmp_path):
	(source := tmp_path / "torch2trtkit" / "a.py").parent.mkdir()
	shares = []
	for number in (0, 1, 2, 3, 0):
		source.write_text(f"x = {number}")
		shares.append(share_of_commit(tmp_path))
	assert shares[0] == shares[-1] and len(set(shares)) > 1
