"""The cost of launching a step's sandbox, against one that shows the whole machine read-only and hides our data.

Usage: python -m perf.sandbox
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from apps.runners.daemon.processes.process import Command
from apps.runners.daemon.sandboxing import system, toolchains
from apps.runners.daemon.sandboxing.sandbox import Sandboxed
from perf.targets import finish, report

LAUNCHES = 300
TRUE = shutil.which("true")


def seconds_of(argv, descriptors=()):
    began = time.perf_counter()
    subprocess.run(argv, pass_fds=descriptors, check=True)
    return time.perf_counter() - began


def main(folder):
    *reads, tree, scratch, tmp = (f"{folder}/{name}" for name in ("site", "protocol", "baseline", "tree", "own", "tmp"))
    for path in (*reads, tree, scratch, tmp):
        Path(path).mkdir()
    shown = [*toolchains.on_path(os.environ["PATH"]), *toolchains.of_program(sys.executable)]
    ours = Sandboxed({"shown": shown, "gaps": []}, folder)
    whole = ["bwrap", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
    whole += ["--proc", "/proc", "--dev", "/dev", "--bind", tmp, "/tmp", "--tmpfs", folder]
    whole += [word for path in reads for word in ("--ro-bind", path, path)]
    whole += [word for path in (tree, scratch) for word in ("--bind", path, path)]
    times = {"ours": [], "whole": []}
    for _ in range(LAUNCHES):
        times["whole"].append(seconds_of([*whole, TRUE]))
        began = time.perf_counter()
        with ours.around(Command([TRUE], tree, {}), tmp=tmp, reads=reads, staged=[tree, scratch]) as command:
            seconds_of(command.argv, command.descriptors)
        times["ours"].append(time.perf_counter() - began)
    allowed, plain = (1000 * statistics.median(times[name]) for name in ("ours", "whole"))
    print(f"{len(set(shown))} paths of toolchains, and {len(system.gaps())} gaps in the system")
    report(f"{allowed:.1f} ms against {plain:.1f} ms: {allowed / plain:.2f} times (at most 1)", allowed <= plain)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch_folder:
        main(scratch_folder)
    finish()
