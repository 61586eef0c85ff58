"""The files of our own that steps are given."""

import importlib.metadata
import platform
from pathlib import Path

from apps.campaigns import in_step
from apps.projects.storage.snapshot import Entry, Manifest
from apps.runners import transport


def site() -> Manifest:
    """First on the PYTHONPATH, so that Python finds these two and not a candidate's."""
    return {"sitecustomize.py": _program("sitecustomize.py"), "usercustomize.py": Entry.store(b"", 0o444)}


def profilers(runner: str) -> Manifest:
    """Our wrapper, and the server's own py-spy for a Runner that can run it."""
    files = {"profiler.py": _program("profiler.py")}
    if transport.machine(runner)["architecture"] == platform.machine():
        for file in importlib.metadata.files("py-spy") or []:
            if file.name == "py-spy":
                files["py-spy"] = Entry.store(file.read_binary(), 0o555)
    return files


def _program(name: str) -> Entry:
    return Entry.store(Path(in_step.__file__).with_name(name).read_bytes(), 0o444)
