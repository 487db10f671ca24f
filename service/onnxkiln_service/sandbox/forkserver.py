"""A process with the compiler loaded, which forks a child for each compile.

multiprocessing's own fork server would hand the children the server's environment, with its
secrets, import the main script again in each, and leave them running after a `kill -9`.
"""

from __future__ import annotations

import ctypes
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from onnxkiln.basics.interpreter import tune_for_compiling

_KEPT_VARIABLES = (
    *("HOME", "PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE"),
    *("PYTHONDONTWRITEBYTECODE", "XDG_CACHE_HOME", "ONNXKILN_CACHE_DIR", "ONNXKILN_THREADS"),
)
# A process that forks must have no threads.
_SET_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
_PR_SET_PDEATHSIG = 1


class Child:
    """It lives no longer than its lifeline, which closes however this process ends."""

    def __init__(self, channel: socket.socket, lifeline: socket.socket) -> None:
        self.channel, self._lifeline = channel, lifeline

    @property
    def is_alive(self) -> bool:
        try:
            self._lifeline.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return True
        return False

    def dismiss(self) -> None:
        """Kills it like `stop`, but does not wait for its memory to be freed."""
        self.channel.close()
        self._lifeline.close()

    def stop(self) -> int:
        """Kills it and all that it started. Returns its exit code, or minus its signal."""
        with self.channel, self._lifeline:
            try:
                self._lifeline.shutdown(socket.SHUT_WR)
                return int(self._lifeline.recv(16))
            except (OSError, ValueError):  # the fork server has died, and its children with it
                return -signal.SIGKILL


class ForkServer:
    """Runs `python -m module`, which must call `serve_forks`. Starts it again if it dies."""

    def __init__(self, module: str) -> None:
        self._module, self._lock = module, threading.Lock()
        self._start()

    def fork(self) -> Child:
        (channel, its_channel), (lifeline, its_lifeline) = socket.socketpair(), socket.socketpair()
        with its_channel, its_lifeline, self._lock:
            if self._process.poll() is not None:
                self._control.close()
                self._start()
            socket.send_fds(self._control, [b"."], [its_channel.fileno(), its_lifeline.fileno()])
        return Child(channel, lifeline)

    def close(self) -> None:
        self._control.close()
        self._process.wait()

    def _start(self) -> None:
        self._control, its_control = socket.socketpair()
        kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        with its_control:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module],
                stdin=its_control.fileno(),
                env=kept | _SET_VARIABLES,
                start_new_session=True,  # so that Ctrl-C reaches only the server
            )


def serve_forks(run_child: Callable[[socket.socket], None]) -> None:
    tune_for_compiling()  # or each child's collector would also copy every page
    control = socket.socket(fileno=0)
    ended, ended_writer = socket.socketpair()
    ended_writer.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(ended_writer.fileno(), warn_on_full_buffer=False)
    lifelines: dict[int, socket.socket] = {}
    selector = selectors.PollSelector()
    selector.register(control, selectors.EVENT_READ)
    selector.register(ended, selectors.EVENT_READ)
    is_open = True
    while is_open or lifelines:
        key, _ = selector.select()[0]
        if key.fileobj is ended:
            ended.recv(4096)
            _reap(lifelines, selector)
        elif key.fileobj is not control:
            selector.unregister(key.fileobj)
            _kill_group(key.data)
        elif descriptors := socket.recv_fds(control, 1, 2)[1]:
            channel, lifeline = (socket.socket(fileno=each) for each in descriptors)
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                for inherited in (control, ended, ended_writer, lifeline, *lifelines.values()):
                    inherited.close()
                _be_child(run_child, channel)
            with channel, suppress(OSError):
                os.setpgid(pid, pid)  # as the child does too: either may run first
            lifelines[pid] = lifeline
            selector.register(lifeline, selectors.EVENT_READ, pid)
        else:
            is_open = False
            selector.unregister(control)
            for pid in lifelines:
                _kill_group(pid)


def _be_child(run_child: Callable[[socket.socket], None], channel: socket.socket) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)  # the new standard input
        channel.set_inheritable(False)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        run_child(channel)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap(lifelines: dict[int, socket.socket], selector: selectors.BaseSelector) -> None:
    while lifelines and (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        _kill_group(child.si_pid)  # before it is reaped, while its ID cannot be another's
        code = os.waitstatus_to_exitcode(os.waitpid(child.si_pid, 0)[1])
        with lifelines.pop(child.si_pid) as lifeline, suppress(OSError):
            with suppress(KeyError):
                selector.unregister(lifeline)
            lifeline.send(str(code).encode())


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
