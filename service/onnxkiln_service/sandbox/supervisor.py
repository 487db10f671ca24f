"""Starts children and watches them. Nothing that a child says or writes is trusted."""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from onnxkiln.linking.toolchain import is_warm
from onnxkiln.target import Target, resolve_target
from onnxkiln_service.diagnostics import internal_error, limit_exceeded
from onnxkiln_service.logs import log
from onnxkiln_service.sandbox.forkserver import Child, ForkServer
from onnxkiln_service.sandbox.messages import (
    LINKER_WAS_PREPARED,
    LINKER_WAS_READY,
    PREVIEWS,
    WARM_UP,
    CompileOrder,
    Preparation,
    Progress,
)
from onnxkiln_service.sandbox.post_mortem import find_cause, is_plain_file, last_output
from onnxkiln_service.settings import MIB
from onnxkiln_service.storage.folder import DataFolder

_MAX_MESSAGE_BYTES = 32 * MIB
_LOOK_SECONDS = 0.2
_LINKING_STAGES = ("obj", "so", "onnxruntime")


class Sandbox:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._forks = ForkServer("onnxkiln_service.sandbox.child")
        self._preparations: dict[Target | None, threading.Thread] = {}
        self._lock = threading.Lock()
        self._closed = False
        self._spare: Child | None = None
        self._compiling = 0
        self._is_loaded = False
        self._failed: set[Target | None] = set()
        self.prepare()

    def prepare(self) -> None:
        """Begins whatever a compile for the default target still lacks, or lacks again."""
        self._prepare(None)
        self._prepare(resolve_target(None))

    def trouble(self) -> str | None:
        """Why it is not ready. A linker's cache that is being filled only makes links wait."""
        if not self._is_loaded:
            return "The compiler is not loaded yet."
        if (default := resolve_target(None)) in self._failed and not is_warm(default):
            return "The linker's cache cannot be filled; the server's log has more."
        return None

    def compile(
        self, order: CompileOrder, seconds: float, watch: Callable[[str | None], None], ids: object
    ) -> Progress:
        """`watch` is told the stage several times a second, and raises to stop the compile."""
        progress = self._try(order, seconds, watch, ids)
        if progress.stage in _LINKING_STAGES and "internal-error" in progress.findings.error_codes:
            # The linker's cache may have been deleted under it, and a child cannot read a new one.
            shutil.rmtree(order.folder)
            order.folder.mkdir()
            return self._try(order, seconds, watch, ids)
        return progress

    def _try(
        self, order: CompileOrder, seconds: float, watch: Callable[[str | None], None], ids: object
    ) -> Progress:
        progress, failure, code = Progress(), None, 0
        self._prepare(None).join()
        child = self._take_child()
        deadline = time.monotonic() + seconds
        try:
            for progress in _exchange(child, order):
                watch(progress.stage)
                if self._compiling == 1:  # whose first stages use one CPU
                    self._make_spare()
                if progress.link_target:  # the linker's warm-up is not this model's time
                    target = resolve_target(*progress.link_target)
                    if not (was_ready := is_warm(target)):
                        deadline += self._await_linker(target, watch)
                    progress.link_target = None
                    child.channel.sendall(LINKER_WAS_READY if was_ready else LINKER_WAS_PREPARED)
                if not progress.done and time.monotonic() > deadline:
                    message = f"the compile took longer than {seconds:g} s"
                    failure = limit_exceeded(message, "max_compile_seconds")
                    break
        except ConnectionError:
            pass  # it has died, and its exit code says how
        except _Garbled:
            failure = internal_error("the compile process gave an unreadable or oversized reply")
        finally:
            has_ended = progress.done and "internal-error" not in progress.findings.error_codes
            if has_ended:
                child.dismiss()
            else:
                code = child.stop()
            self._note_end()
        if failure or not has_ended:
            output = last_output(order.folder)
            log.error("compile broke off", extra={"jobs": ids, "exit": code, "output": output})
            if failure := failure or find_cause(progress, code, output, order.folder):
                progress.findings.add_error(failure)
        if progress.warning:
            log.warning("a preview failed", extra={"jobs": ids, "error": progress.warning[-8192:]})
        allowed = (*order.products, *PREVIEWS)
        written = [name for name in dict.fromkeys(allowed) if name in progress.products]
        progress.products = [name for name in written if is_plain_file(order.folder / name)]
        return progress

    def close(self) -> None:
        self._closed = True
        self._forks.close()

    def _take_child(self) -> Child:
        with self._lock:
            child, self._spare = self._spare, None
            if child and not child.is_alive:
                child.stop()
                child = None
            child = child or self._forks.fork()
            self._compiling += 1
            return child

    def _note_end(self) -> None:
        with self._lock:
            self._compiling -= 1
        if not self._compiling:
            self._make_spare()

    def _make_spare(self) -> None:
        """A new child spends half of a small compile in page faults, so a spare takes those ahead
        of time. None is made beside several compiles, as the CPUs have better things to do."""
        with self._lock, suppress(OSError):
            if not (self._spare or self._closed):
                self._spare = self._forks.fork()
                self._spare.channel.sendall(WARM_UP)

    def _await_linker(self, target: Target, watch: Callable[[str | None], None]) -> float:
        start = time.monotonic()
        preparation = self._prepare(target)
        while preparation.is_alive():
            watch(f"preparing {target.platform.name}")
            preparation.join(_LOOK_SECONDS)
        return time.monotonic() - start

    def _prepare(self, target: Target | None) -> threading.Thread:
        with self._lock:
            earlier = self._preparations.get(target)
            is_done = is_warm(target) if target else self._is_loaded
            if earlier is None or not (is_done or earlier.is_alive()):
                thread = threading.Thread(target=self._run_preparation, args=[target], daemon=True)
                self._preparations[target] = thread
                thread.start()
            return self._preparations[target]

    def _run_preparation(self, target: Target | None) -> None:
        """The linker's cache is built outside confinement, by a child that sees no upload."""
        progress, output = Progress(), ""
        name, platform = (target.name, target.platform_option) if target else (None, None)
        with suppress(OSError), self._folder.scratch() as folder:
            message = Preparation(target=name, platform=platform, folder=Path(folder))
            child = self._forks.fork()
            with suppress(ConnectionError):
                *_, progress = _exchange(child, message)
            child.stop()
            output = last_output(Path(folder))
        if progress.done and target is None:
            log.info("compiles are confined", extra={"by": progress.confinement})
            self._is_loaded = True
        elif progress.done:
            self._failed.discard(target)
            log.info("the linker is ready", extra={"target": name, "platform": platform})
        elif not self._closed:
            log.error(
                "cannot prepare to compile",
                extra={"target": name, "platform": platform, "output": output},
            )
            self._failed.add(target)


class _Garbled(Exception):
    pass


def _exchange(child: Child, message: CompileOrder | Preparation) -> Iterator[Progress]:
    """The child's latest message, as each comes and during silences, until its last."""
    child.channel.sendall(message.model_dump_json().encode() + b"\n")
    child.channel.settimeout(_LOOK_SECONDS)
    latest, pending = Progress(), bytearray()
    while not latest.done:
        yield latest
        with suppress(TimeoutError):
            if not (received := child.channel.recv(MIB)):
                return
            pending += received
            if len(pending) > _MAX_MESSAGE_BYTES:
                raise _Garbled
            if b"\n" in received:
                *_, line, pending = pending.split(b"\n")
                try:
                    latest = Progress.model_validate_json(line)
                except ValidationError:
                    raise _Garbled from None
    yield latest
