"""What blocks and jobs share: the queue for the machine, the journal, and how they end."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import signal
import time
from typing import Any

from .. import machine, nvidia
from ..filesystem import disk_reserve
from ..processes import memory
from ..programs import variables
from ..wire import Ending, Gpu, Needs, OtherLoad, StepRecord
from . import queue_file
from .fair_share import Capacity, Ticket


class Run:
    def __init__(self, data_dir: str, folder: str, needs: Needs, *, alone: bool) -> None:
        self.data_dir, self.folder, self.needs, self.alone = data_dir, folder, needs, alone
        self.submitted = self.began = self.laid_out = time.monotonic()
        self.gpus: list[Gpu] = []
        self.cores = sorted(os.sched_getaffinity(0))  # or, once it has claimed some, those
        self.other_load = OtherLoad()
        self._terminated = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

    def work(self) -> str:
        """Do the work, and return the Ending's reason."""
        raise NotImplementedError

    def execute(self) -> Ending:
        reason: Any
        try:
            reason, message = self._queue_and_work(), ""
        except queue_file.Cancelled:
            reason, message = "cancelled", ""
        except Exception as error:
            reason, message = "error", f"{type(error).__name__}: {error}"
        return Ending(
            reason=reason,
            message=message,
            seconds=time.monotonic() - self.began,
            setup_seconds=self.laid_out - self.began,
            queued_seconds=self.began - self.submitted,
            **self.other_load,
        )

    def record(self, step: StepRecord) -> None:
        line = json.dumps(step).encode() + b"\n"
        while line:
            line = line[disk_reserve.retry_if_full(self.folder, functools.partial(self._journal.write, line)) :]

    def cancelled(self) -> bool:
        return self._terminated or os.path.exists(f"{self.folder}/cancel")

    def gpu_variables(self) -> dict[str, str]:
        """The CUDA variables for its commands. Work that has the machine to itself and asked for no GPU may use any."""
        if not self.gpus and (self.alone or not machine.may_have_gpus()):
            visible = variables(["CUDA_VISIBLE_DEVICES"])
        else:
            visible = {"CUDA_VISIBLE_DEVICES": nvidia.visible_devices(self.gpus)}
        # By default CUDA counts from the fastest card, and nvidia-smi by the bus.
        return {**visible, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if visible else {}

    def _queue_and_work(self) -> str:
        with contextlib.ExitStack() as held:
            try:
                if not self.needs.get("slight"):
                    self._queue(held)
                if self.gpus or (self.alone and machine.may_have_gpus()):
                    nvidia.make_device_files()
            finally:
                self.began = self.laid_out = time.monotonic()
            self._journal = held.enter_context(open(f"{self.folder}/steps.jsonl", "xb", buffering=0))
            return self.work()

    def _queue(self, held: contextlib.ExitStack) -> None:
        needs = self.needs
        usable = nvidia.usable_together(nvidia.gpus(), needs["gpus"]) if needs.get("gpus") else []
        present = {gpu["index"]: gpu for gpu in usable}
        ticket = Ticket(
            id=os.path.basename(self.folder),
            pid=os.getpid(),
            project=needs.get("project", ""),
            cpus=needs.get("cpus", 0),
            gpus=needs.get("gpus", 0),
            memory=needs.get("memory", 0),
            alone=self.alone,
            stage=str(needs.get("stage", "")),
            capacity=Capacity(cpus=len(self.cores), gpus=list(present), memory=memory.total()),
        )
        for kind, wanted, has in (
            ("CPUs", ticket["cpus"], len(self.cores)),
            ("GPUs", ticket["gpus"], len(present)),
            ("bytes of memory", ticket["memory"], ticket["capacity"]["memory"]),
        ):
            if wanted > has:
                raise OSError(f"it asks for {wanted:,} {kind}, and the machine has {has:,}")
        grant = held.enter_context(queue_file.turn(self.data_dir, ticket, self.cancelled))
        self.gpus = [present[index] for index in grant["gpus"]]
        self.cores = [self.cores[index] for index in grant["cpus"]] or self.cores
