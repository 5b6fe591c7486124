"""Servers on 127.0.0.1 that make this machine pass for a board."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import time

import psutil
import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_descendants(process):
    for child in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


def kill(process):
    if process.poll() is None:
        kill_descendants(process)
        process.kill()
        process.wait()


@pytest.fixture
def start(tmp_path):
    """Starts a server, which ends with the test."""
    with contextlib.ExitStack() as stack:

        def run(*command):
            environment = os.environ | {"TMPDIR": str(tmp_path)}
            process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, env=environment)
            stack.callback(kill, process)
            return process

        yield run


@pytest.fixture
def board(tmp_path, monkeypatch, start):
    """Starts an sshd, and returns the function that starts it again. ssh knows it as "board"."""
    sshd, ssh = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin"), shutil.which("ssh")
    if not (sshd and ssh):
        pytest.skip("needs openssh-server")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103 (its init script would)
    port, key = free_port(), tmp_path / "key"
    for folder in ("bin", "board"):
        (tmp_path / folder).mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"
        f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv TMPDIR={tmp_path}/board\n"
        'ForceCommand echo "Welcome"; eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    (tmp_path / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {key}\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n"
        f"UserKnownHostsFile {tmp_path}/known_hosts\nKexAlgorithms curve25519-sha256\n"
    )
    # ssh finds the user's config without $HOME, so this one is slipped in by a wrapper.
    (tmp_path / "bin/ssh").write_text(f'#!/bin/sh\nexec {shlex.join([ssh, "-F", f"{tmp_path}/ssh_config"])} "$@"\n')
    (tmp_path / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    def boot():
        server = start(sshd, "-D", "-e", "-f", tmp_path / "sshd_config")
        wait_for(lambda: is_listening(port))
        return server

    return boot
