"""Follow a page of docs/tutorials as its reader does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "docs/tutorials"
# The reader runs this in another terminal. A test starts the server itself, on a free port.
WITHOUT_UP = {"sciencediscovery up\n": ""}


def blocks(name, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (FOLDER / f"{name}.md").read_text())


def follow(name, lab, folder, changes=None, **variables):
    """Run its `sh` blocks in one bash, in a new folder, and give what they print. `changes` replaces text in them."""
    script = "".join(blocks(name, "sh"))
    for old, new in (changes or {}).items():
        assert script.count(old) == 1, old
        script = script.replace(old, new)
    folder.mkdir()
    env = {**lab.env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{lab.env['PATH']}", **variables}
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def replies(printed):
    """The JSON documents in it. Into a pipe, the CLI prints these in place of the text that a tutorial shows."""
    return [json.loads(document) for document in re.findall(r"(?ms)^\{$.*?^\}$", printed)]
