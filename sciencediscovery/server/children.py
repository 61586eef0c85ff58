"""Keeps child processes running. honcho's own manager stops everything when one of them dies; this replaces it.

The Python ones are forks of this process, so the code is loaded once and its memory is shared.
"""

import contextlib
import ctypes
import gc
import importlib
import multiprocessing
import os
import runpy
import signal
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from pathlib import Path

PR_SET_PDEATHSIG, PR_SET_NAME = 1, 15
STOP_GRACE_SECONDS = 5
MAX_PAUSE_SECONDS = 30
PYTHON = ["python", "-P", "-m"]  # how a line of the Procfile begins
SHARED_MODULES = """
    sciencediscovery.asgi sciencediscovery.tasks celery.bin.celery celery.apps.worker celery.worker.consumer
    kombu.transport.redis
""".split()  # noqa: SIM905


def preload() -> None:
    gc.collect()  # what migrating has left
    gc.disable()  # a collection leaves holes in pages, which the children would then fill and so copy
    for module in SHARED_MODULES:
        importlib.import_module(module)
    gc.freeze()
    gc.set_threshold(10_000)  # at the default of 700, building one query starts a collection
    gc.enable()


@dataclass
class Child:
    name: str
    argv: list[str]
    home: Path
    process: BaseProcess = field(init=False)
    started_at: float = 0
    pause: float = 0
    restart_at: float | None = None

    def start(self) -> None:
        """The caller must have no other thread, and no connection to the database."""
        self.process = multiprocessing.get_context("fork").Process(target=self._run, name=self.name)
        self.process.start()
        self.started_at, self.restart_at = time.monotonic(), None

    def restart_if_dead(self) -> bool:
        """Restart a dead process: at once, or with a back-off if it keeps dying. Returns whether it was restarted."""
        now = time.monotonic()
        if self.restart_at is None and not self.process.is_alive():
            self.signal(signal.SIGKILL)  # whatever it left in its group
            self.pause = min(2 * self.pause + 1, MAX_PAUSE_SECONDS) if now - self.started_at < 3 else 0
            self.restart_at = now + self.pause
            message = f"{self.name} ended with status {self.process.exitcode}, and is started again."
            with contextlib.suppress(OSError):  # the log may be on a full disk
                print(message, file=sys.stderr)
        if self.restart_at is None or now < self.restart_at:
            return False
        self.start()
        return True

    def signal(self, number: int) -> None:
        assert self.process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def _run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        os.setsid()
        end_with_parent()
        os.dup2(sys.stdin.fileno(), 0)  # which multiprocessing has made /dev/null
        os.dup2(2, 1)
        os.chdir(self.home)
        os.environ["SCIENCEDISCOVERY_HOME"] = str(self.home)
        if self.argv[:3] != PYTHON:
            os.execvp(self.argv[0], self.argv)
        _prctl(PR_SET_NAME, self.name.encode())  # for top, and ps -o comm
        if not sys.flags.safe_path:
            del sys.path[0]
        sys.argv = self.argv[3:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def stop(children: Iterable[Child]) -> None:
    running = [child for child in children if child.process.is_alive()]
    for child in running:
        child.signal(signal.SIGTERM)
    deadline = time.monotonic() + STOP_GRACE_SECONDS
    while time.monotonic() < deadline and any(child.process.is_alive() for child in running):
        time.sleep(0.02)
    for child in running:
        if child.process.is_alive():
            child.signal(signal.SIGKILL)
            child.process.kill()  # it may not have made its own group yet
            child.process.join()


def end_with_parent(number: int = signal.SIGKILL) -> None:
    """Have the kernel kill this child when its parent dies, so even SIGKILL leaves no server process behind."""
    _prctl(PR_SET_PDEATHSIG, number)


def _prctl(option: int, value: int | bytes) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)
