"""It needs root, for the SSH server's accounts. Exits with 1 when a target is missed."""

import argparse
import os
import shutil
import statistics
from pathlib import Path

from perf.faults import checks
from perf.faults.run import FULL, SHORT, Run
from perf.targets import finish, report
from tests.sshd import a_machine

TARGET_SECONDS = 120

parser = argparse.ArgumentParser(prog="python -m perf.faults", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--short", action="store_true", help="the size that the tests run")
parser.add_argument("--logs", type=Path, help="a folder in which to keep each process's output")
options = parser.parse_args()

with a_machine() as machine:
    run = Run(machine.folder, machine.serve(), SHORT if options.short else FULL, options.seed)
    try:
        with run.to_its_end():
            kills = ", ".join(f"{name} {count}" for name, count in sorted(run.kills.items()))
            print(f"{run.kills.total()} kills in {len(run.live)} blows and {run.seconds_of_faults:.0f} s: {kills}")
            print("Live at a blow (least, median, most, last):")
            for kind in checks.LIVE:
                counts = [live[kind] for live in run.live]
                print(f"  {kind}: {min(counts)}, {statistics.median_low(counts)}, {max(counts)}, {counts[-1]}")
            print("Turns:", dict(run.cluster.query("SELECT state, count(*) FROM agents_turn GROUP BY state")))
            print(f"TurnRecorder files: {len([*run.work.witnesses.iterdir()])}. Calls sent again: {run.work.repeats}")
            print("Load average over 1, 5 and 15 minutes: {:.1f}, {:.1f}, {:.1f}".format(*os.getloadavg()))
            line = f"All had ended {run.seconds_to_end:.0f} s after the last kill (target {TARGET_SECONDS} s)"
            report(line, run.seconds_to_end <= TARGET_SECONDS)
            for check, found in checks.faults_found(run).items():
                report(check + f": {len(found)} against, such as {found[:5]}" * bool(found), not found)
    finally:
        for log in machine.folder.glob("*.log") if options.logs else ():
            options.logs.mkdir(parents=True, exist_ok=True)
            shutil.copy(log, options.logs)
finish()
