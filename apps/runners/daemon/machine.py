"""What this machine has, and what others are doing with it."""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
import time

from . import nvidia
from .filesystem.paths import route
from .processes import memory
from .sandboxing import sandbox, toolchains
from .wire import Gpu, Located, Machine, OtherLoad


def describe(data_dir: str) -> Machine:
    os.makedirs(data_dir, exist_ok=True)
    with open(f"{data_dir}/probe.lock", "a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH)
        except OSError as error:
            message = f"files in {data_dir} cannot be locked ({error.strerror}); put the data directory on a local disk"
            raise OSError(message) from None
    disk, system = shutil.disk_usage(data_dir), os.uname()
    path = ":".join(filter(os.path.isabs, os.get_exec_path()))
    return Machine(
        data_dir=data_dir,
        account_home=os.path.expanduser("~"),
        path=path,
        toolchains=toolchains.on_path(path),
        toolchain_variables=toolchains.variables(),
        python=sys.executable,
        platform=f"{system.sysname} {system.release}",
        architecture=system.machine,
        cpus=cpus(),
        memory_bytes=memory.total(),
        gpus=nvidia.gpus(),
        disk_free_bytes=disk.free,
        disk_bytes=disk.total,
        sandbox_problem=sandbox.problem(data_dir),
    )


def cpus() -> int:
    return len(os.sched_getaffinity(0))


def gpu_use(watched: list[Gpu]) -> dict[int, tuple[int, int]]:
    """By index, how busy each GPU is in percent, and the MiB of its memory in use. Some cards do not say."""
    indices = {gpu["uuid"]: gpu["index"] for gpu in watched}
    rows = nvidia.query("--query-gpu=uuid,utilization.gpu,memory.used", 3, seconds=3)
    return {
        indices[uuid]: (int(busy), int(mib)) for uuid, busy, mib in rows if uuid in indices and (busy + mib).isdigit()
    }


def may_have_gpus() -> bool:
    """A quick guess that does not wake the driver, which can take seconds."""
    return shutil.which("nvidia-smi") is not None


def locate(path: str) -> Located:
    *links, real = route(path)
    found = Located(real_path=real, kind="nothing", links=links, installation=[], editable=[])
    if os.path.isdir(real):
        found["kind"], found["installation"] = "folder", toolchains.of_folder(path)
    elif os.path.isfile(real) and os.access(real, os.X_OK):
        found["kind"], found["installation"] = "program", toolchains.of_program(path)
    elif os.path.isfile(real):
        found["kind"] = "file"
    found["editable"] = toolchains.editable_packages(found["installation"])
    return found


class LoadWatch:
    """Measures others' load from its creation until `others`. At both moments no process of ours is on a GPU."""

    def __init__(self, watched: list[Gpu]) -> None:
        self._uuids = {gpu["uuid"] for gpu in watched}
        self._on_gpus, self._free_memory = self._gpu_processes(), memory.free()
        self._began, self._busy = time.monotonic(), _others_cpu_seconds()

    def others(self) -> OtherLoad:
        load, seconds = OtherLoad(free_memory=self._free_memory), time.monotonic() - self._began
        busy = (_others_cpu_seconds() - self._busy) / seconds
        if seconds > 1 and busy > max(0.5, cpus() / 20):
            load["other_cpus"] = round(busy, 1)
        if processes := self._on_gpus | self._gpu_processes():
            load["other_gpu_processes"] = len(processes)
        return load

    def _gpu_processes(self) -> set[str]:
        rows = nvidia.query("--query-compute-apps=gpu_uuid,pid", 2) if self._uuids else []
        return {pid for uuid, pid in rows if uuid in self._uuids}


def _others_cpu_seconds() -> float:
    usable = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    with open("/proc/stat") as file:
        ticks = sum(int(tick) for name, *row in map(str.split, file) if name in usable for tick in row[:3])
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
