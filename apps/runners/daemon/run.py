"""What blocks and jobs share: the queue for the machine, the journal, and how they end."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import time
from typing import Any

from .wire import Ending, StepRecord


class Run:
    machine_lock = fcntl.LOCK_EX

    def __init__(self, data_dir: str, folder: str) -> None:
        self.data_dir, self.folder = data_dir, folder
        self.submitted = self.began = self.laid_out = time.monotonic()
        self._terminated = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

    def work(self) -> str:
        """Gives the reason for the ending."""
        raise NotImplementedError

    def to_its_end(self) -> Ending:
        reason: Any
        try:
            reason, message = self._queue_and_work(), ""
        except Exception as error:
            reason, message = "error", f"{type(error).__name__}: {error}"
        return Ending(
            reason=reason,
            message=message,
            seconds=time.monotonic() - self.began,
            setup_seconds=self.laid_out - self.began,
            queued_seconds=self.began - self.submitted,
        )

    def record(self, step: StepRecord) -> None:
        self._journal.write(json.dumps(step) + "\n")

    def cancelled(self) -> bool:
        return self._terminated or os.path.exists(f"{self.folder}/cancel")

    def _queue_and_work(self) -> str:
        machine = os.open(f"{self.data_dir}/machine.lock", os.O_RDWR | os.O_CREAT)
        while not self._try_lock(machine):
            time.sleep(0.05)
            self.began = self.laid_out = time.monotonic()
            if self.cancelled():
                return "cancelled"
        with open(f"{self.folder}/steps.jsonl", "x", buffering=1) as self._journal:
            return self.work()

    def _try_lock(self, descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, self.machine_lock | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
