import argparse
import os
import tempfile
from pathlib import Path

from perf.targets import finish
from sciencediscovery import startup

PARTS = ["small-gains", "intervals", "reported"]

parser = argparse.ArgumentParser(prog="python -m perf.verdicts")
parser.add_argument("parts", nargs="*", default=PARTS, metavar="|".join(PARTS))
parser.add_argument("--share", type=float, default=1, help="of the rounds to run, for a quick look")
given = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    os.environ |= {"SCIENCEDISCOVERY_HOME": f"{folder}/home", "SCIENCEDISCOVERY_SANDBOX": "required"}
    startup.prepare()
    from perf.verdicts import intervals, small_gains

    runs = {"small-gains": small_gains.main, "intervals": intervals.main, "reported": intervals.reported}
    for part in given.parts:
        runs[part](Path(folder), given.share)
finish()
