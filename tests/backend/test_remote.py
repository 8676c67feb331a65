"""Builds in a Python that has no torch, here and behind an sshd on loopback."""

import getpass
import os
import shlex
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import BATCH, QUIET, ROOT, mlp, refused, snapshot

from torch2trtkit import export_engine
from torch2trtkit.backend import client, process

pytestmark = [pytest.mark.builds, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
SSHD = "/usr/sbin/sshd"


def until(condition):
	deadline = time.monotonic() + 60
	while not condition():
		assert time.monotonic() < deadline
		time.sleep(0.05)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
	"""A Python with only numpy and TensorRT."""
	venv.create(home := tmp_path_factory.mktemp("bare"), symlinks=True)
	packages = next(home.glob("lib/*/site-packages"))
	for pattern in ("numpy*", "tensorrt*", "nvidia*"):
		for path in Path(sysconfig.get_path("platlib")).glob(pattern):
			(packages / path.name).symlink_to(path)
	for name in ("torch", "torch2trtkit", "onnx"):
		assert subprocess.run([home / "bin/python", "-I", "-c", f"import {name}"], capture_output=True).returncode
	return str(home / "bin/python")


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
	if not os.path.exists(SSHD) or (os.getuid() == 0 and not os.path.isdir("/run/sshd")):
		pytest.skip("needs openssh-server")
	folder = tmp_path_factory.mktemp("ssh")
	for key in ("host", "user"):
		subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
	with socket.create_server(("127.0.0.1", 0)) as free:
		port = free.getsockname()[1]
	(folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
	(folder / "server").write_text(
		f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
		"PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
	)
	(folder / "client").write_text(
		f"Host target\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {folder}/user\n"
		f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known\nBatchMode yes\n"
	)
	log = folder / "log"
	with subprocess.Popen([SSHD, "-D", "-f", folder / "server", "-E", log]) as server:
		try:
			until(lambda: server.poll() is not None or (log.exists() and "listening" in log.read_text()))
			assert server.poll() is None, log.read_text()
			yield ["ssh", "-F", str(folder / "client"), "target"]
		finally:
			server.terminate()


@pytest.fixture
def far(tmp_path_factory):
	"""The other side's temporary folder."""
	return tmp_path_factory.mktemp("far")


def processes_in(far):
	found = []
	for path in Path("/proc").glob("[0-9]*/environ"):
		try:
			if f"TMPDIR={far}\0".encode() in path.read_bytes():
				found.append(path.parent.name)
		except OSError:
			pass
	return found


def test_a_python_with_no_torch(bare, export_mlp, best_status):
	export = export_mlp(dynamic_axes=BATCH, build=replace(QUIET, python=bare))
	assert (export.status, export.report.origin) == (best_status, "build")


def test_through_ssh(ssh, bare, far, tmp_path, best_status, builder):
	path = tmp_path / "mein Modell" / "größe 1.engine"
	log = tmp_path / "build.log"
	options = replace(QUIET, python=shlex.join([*ssh, "env", f"TMPDIR={far}", bare]), log=log)
	export = export_engine(mlp(), torch.randn(2, 6), path, dynamic_axes=BATCH, build=options)
	assert export.status == best_status and path.stat().st_size and log.stat().st_size
	assert client.probe(builder.package, options) == builder
	until(lambda: not processes_in(far) and not list(far.iterdir()))


@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
def test_a_lost_connection(fate, ssh, bare, far, builder, export_mlp, tmp_path, tmp_path_factory, monkeypatch):
	"""ssh is killed, which closes the connection, or frozen, which leaves it silent."""
	export_mlp(build=QUIET)
	before = snapshot(tmp_path)
	notes = tmp_path_factory.mktemp("notes")
	faulty = [bare, str(ROOT / "tests" / "faulty_python.py"), "hang", str(notes / "building")]
	remote = ["env", f"TMPDIR={far}", f"FAULTY_PACKAGE={builder.package}", *faulty]
	command = ["sh", "-c", f'echo $$ >{notes}/ssh; exec "$@"', "sh", *ssh, *remote]
	monkeypatch.setattr(process, "SILENCE_LIMIT", 8.0)

	def cut():
		until((notes / "building").exists)
		assert processes_in(far) and list(far.iterdir())
		os.kill(int((notes / "ssh").read_text()), getattr(signal, fate))

	with ThreadPoolExecutor() as pool:
		cutting = pool.submit(cut)
		with refused(r"the connection to .* was lost"):
			export_mlp(build=replace(QUIET, python=command, time_limit=90))
		cutting.result()
	assert snapshot(tmp_path) == before
	until(lambda: not processes_in(far) and not list(far.iterdir()))


@pytest.mark.parametrize(
	("flags", "python", "message"),
	[(["-tt"], sys.executable, "gives Python a terminal"), ([], "no-such-python", "could not start a Python")],
)
def test_commands_that_cannot_work(flags, python, message, ssh, builder):
	with refused(message):
		client.probe(builder.package, replace(QUIET, python=[ssh[0], *flags, *ssh[1:], python]))


def test_a_command_that_refuses_to_make_a_terminal(builder):
	"""As `docker run -it` does, before any Python starts."""
	command = ["sh", "-c", "echo the input device is not a TTY >&2; exit 1"]
	with refused(r"(?s)is not a TTY.*-i, and not -t"):
		client.probe(builder.package, replace(QUIET, python=command))


def test_no_room_on_the_other_side(bare, far, export_mlp, tmp_path):
	export_mlp(build=QUIET)
	before = snapshot(tmp_path)
	command = ["env", f"TMPDIR={far}", "sh", "-c", 'ulimit -f 1; exec "$@"', "sh", bare]
	with refused(r"(?s)could not write to its temporary folder.*File too large.*TMPDIR"):
		export_mlp(build=replace(QUIET, python=command))
	assert snapshot(tmp_path) == before
	until(lambda: not processes_in(far) and not list(far.iterdir()))
