"""The tests' own copy of Opentrons' simulator, and protocols for the example's deck."""

import fcntl
import functools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import clis, sample
from tests.methods.cast import EXAMPLES, example

METHOD, VERSION = "chemical-coscientist", "9.0.0"
FOLDER = clis.FOLDER / f"opentrons-{VERSION}"

MANUAL = (EXAMPLES / METHOD / "ot2.md").read_text()
DILUTION = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
PLAN = {
    "title": "Dilute <b>dye</b>",
    "objectiveId": "dye",
    "samples": [
        {"id": "weak", "well": "3:A1", "parameters": {"dye_ul": 50}},
        {"id": "strong", "well": "3:A2", "parameters": {"dye_ul": 100}},
    ],
    "budget": {"runs": 3},
}
ROBOT = """
[devices.bench]
driver = "opentrons-robot"
version = "9.0.0"
robot = {{ url = "{url}", name = "mock-ot2", lost_after_seconds = 600 }}
manuals = [{{ file = "ot2.md", version = "9.0.0" }}]
supplies.water = {{ amount = 10000, well = "2:A1" }}
supplies.dye = {{ amount = 1000, well = "2:A2" }}

[devices.archive]"""
# Most of an analysis is the import, so one process does them all.
ANALYSE = """
import contextlib, sys
from opentrons.cli import main
for name in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main(["analyze", "--json-output", f"{name}.json", f"{name}.py"])
"""


@functools.cache
def install():
    """Gives its interpreter."""
    clis.FOLDER.mkdir(exist_ok=True)
    stamp, wanted = FOLDER / "installed", json.dumps([str(FOLDER), sys.version])
    with (clis.FOLDER / "opentrons-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            subprocess.run([*clis.UV, "venv", "--clear", "--python", sys.executable, FOLDER], check=True)
            command = [*clis.UV, "pip", "install", "--compile-bytecode", "--python", FOLDER, f"opentrons=={VERSION}"]
            subprocess.run(command, check=True)
            stamp.write_text(wanted)
    return FOLDER / "bin" / "python"


def configuration(folder, robot_url):
    """The example, with the simulator and a robot called `bench`."""
    jobs = f'[jobs]\npython = "{install()}"\n\n[budget]'
    return example(METHOD, folder, ("[budget]", jobs), ("[devices.archive]", ROBOT.format(url=robot_url)))


def protocol(*lines, level="2.20"):
    """The manual's deck and pipette, and then these lines."""
    deck = DILUTION.partition("    wells =")[0].replace("2.20", level)
    return deck + "".join(f"    {line}\n" for line in lines)


def analyses(**protocols):
    """What the real simulator says of each."""
    with tempfile.TemporaryDirectory() as home:
        sample.write(Path(home), {f"{name}.py": code for name, code in protocols.items()})
        subprocess.run([install(), "-I", "-c", ANALYSE, *protocols], cwd=home, env={"HOME": home}, check=True)
        return {name: Path(home, f"{name}.json").read_text() for name in protocols}
