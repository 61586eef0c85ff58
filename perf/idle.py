"""The memory and CPU of a server with nothing to do. Exits with 1 when a target is missed."""

import re
import tempfile
import time
from pathlib import Path

from perf.experiments import cpu_seconds
from perf.targets import finish, report
from tests.lab import Lab, sign_in

QUIET_AFTER, SECONDS = 70, 60


def megabytes(pid):
    """Its proportional set size, in which a page that several processes share is divided among them."""
    return int(re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1]) / 1000


def main(folder):
    with Lab(folder).up() as server:
        sign_in(server.http, server.sign_in_url).raise_for_status()
        time.sleep(QUIET_AFTER)
        before = cpu_seconds(server)
        time.sleep(SECONDS)
        shares = {name: 100 * (seconds - before[name]) / SECONDS for name, seconds in cpu_seconds(server).items()}
        sizes = {name: megabytes(pid) for name, pid in (server.pids() | {"up": server.process.pid}).items()}
    for what, figures, target in (("MB", sizes, 400), ("% of a core", shares, 2)):
        parts, total = ", ".join(f"{name} {value:.1f}" for name, value in figures.items()), sum(figures.values())
        report(f"{total:.1f} {what} (at most {target}): {parts}", total <= target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary).resolve())
    finish()
