"""A process that loads TVM once and forks workers on request. It lasts as long as the process that started it.

multiprocessing's own fork server runs the user's script again in each worker, and a plain fork would copy a process
that has threads.
"""

import atexit
import contextlib
import ctypes
import importlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from tvmops.errors import Error

_PR_SET_PDEATHSIG = 1
_START = "import sys; sys.path[:] = sys.argv[1:]; from tvmops.toolchain.forkserver import serve; serve()"

is_worker = False
_lock = threading.Lock()
_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None


def start_server() -> socket.socket:
    """Returns at once, with the socket of a server that may still be loading TVM."""
    global _server
    with _lock:
        if _server is None or _server[0].poll() is not None:
            _stop_server()
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-c", _START, *sys.path],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # Ctrl-C is for the parent to handle
                )
            _server = process, ours
        return _server[1]


@atexit.register
def _stop_server() -> None:
    if _server:
        _server[1].close()
        _server[0].kill()
        _server[0].wait()


def _forget_server() -> None:
    global _lock, _server
    if _server:
        _server[1].close()
        _server[0].poll()  # finds that it is no child of this process
    _lock, _server = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_server)


def fork_worker(output: Path) -> Connection:
    """A connection to a new worker that prints to `output`.

    The worker sends its process id, then answers each (function, arguments, keywords) with (succeeded, result).
    """
    ours, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(start_server(), [b"!"], [theirs.fileno()])
    connection = Connection(ours.detach())
    cpus = os.sched_getaffinity(0) if sys.platform == "linux" else None
    with contextlib.suppress(OSError):  # a server that died is noticed at the first answer
        connection.send((output, dict(os.environ), Path.cwd(), cpus))
    return connection


def serve() -> None:
    importlib.import_module("tvmops.backends.cpu.lowering")
    requests = socket.socket(fileno=sys.stdin.fileno())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        if os.fork() == 0:
            try:
                _work(Connection(descriptors[0]))
            finally:
                os._exit(0)
        os.close(descriptors[0])
    os._exit(0)


def _work(connection: Connection) -> None:
    global is_worker
    is_worker = True
    # The parent's surroundings may have changed since the server started.
    output, environment, folder, cpus = connection.recv()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    if cpus:  # under Linux
        os.sched_setaffinity(0, cpus)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.setpgid(0, 0)  # so that one signal also ends its C compiler
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(output, os.O_WRONLY), sys.stderr.fileno())
    tempfile.tempdir = str(output.parent)  # which the pool deletes, also after a kill
    connection.send(os.getpid())
    while True:
        function, arguments, keywords = connection.recv()
        try:
            connection.send((True, function(*arguments, **keywords)))
        except Error as error:
            connection.send((False, error))
        except Exception as error:
            connection.send((False, f"{type(error).__name__}: {error}"))
