"""`--quick` runs only the tests that stay in pytest's own process, less those that are marked `long`."""

import sys
import threading
from pathlib import Path

import pytest

MARKERS = ("long", "isolated", "installs", "xdist_group")
FIXTURES = {"browser", "postgres", "redis", "sshd", "sandboxed", "provisioner", "world"}
PROBES = {"nvidia-smi", "bwrap", "git"}  # which end at once
REASON = "starts a process"


class Quick:
    """A test that starts a process all the same is stopped there, so no list of such tests has to be kept."""

    running = False

    def pytest_sessionstart(self):
        sys.addaudithook(self._stop_at_a_process)

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[item for item in items if not _may_be_quick(item)])
        items[:] = filter(_may_be_quick, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self.running = True
        try:
            return (yield)
        finally:
            self.running = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        if report.skipped and report.longrepr[-1].endswith((REASON, "in a TaskGroup")):  # MCP wraps it in one
            return "deselected", "", ""
        return None

    def _stop_at_a_process(self, event, arguments):
        is_work = event == "subprocess.Popen" and Path(arguments[1][0]).name not in PROBES
        if is_work and self.running and threading.current_thread() is threading.main_thread():
            pytest.skip(REASON)


def _may_be_quick(item):
    return not any(map(item.get_closest_marker, MARKERS)) and FIXTURES.isdisjoint(item.fixturenames)
