"""A module marked `isolated` gets a pytest of its own, with only loopback, an emptied environment and a fresh HOME."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

from tests.programs import need

INSIDE = "TESTS_ARE_ISOLATED"


def command(*argv, home):
    """Runs `argv` cut off from the network, and from the settings and keys of whoever runs it."""
    script = 'ip link set lo up && exec "$@"'
    variables = [f"HOME={home}", "PATH=/usr/bin:/bin:/usr/sbin:/sbin", "LANG=C.UTF-8", f"{INSIDE}=1"]
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["env", "-i", *variables, "unshare", *as_root, "--net", "sh", "-c", script, "sh", *argv]


def require():
    assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]
    assert INSIDE in os.environ


def _is_up(interface):
    return "UP" in subprocess.check_output(["ip", "-o", "link", "show", interface], text=True).split()[2]


def place(items):
    """One item stands for each such module."""
    if INSIDE in os.environ:
        return items
    modules = dict.fromkeys(item.parent for item in items if item.get_closest_marker("isolated"))
    others = [item for item in items if item.parent not in modules]
    return [*(Relaunched.from_parent(module, name="in_isolation") for module in modules), *others]


class Relaunched(pytest.Item):
    def runtest(self):
        need("unshare"), need("ip")
        self.parent.get_closest_marker("isolated").kwargs["install"]()
        slow = ["--slow"] * self.config.getoption("--slow")
        test = [
            sys.executable,
            "-m",
            "pytest",
            "--all",
            *slow,
            "-q",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            str(self.path),
        ]
        with tempfile.TemporaryDirectory() as home:
            argv = command(*test, f"--basetemp={home}/tests", home=home)
            done = subprocess.run(argv, cwd=self.config.rootpath, capture_output=True, text=True, timeout=900)
        if done.returncode:
            pytest.fail(done.stdout[-20_000:] + done.stderr, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name
