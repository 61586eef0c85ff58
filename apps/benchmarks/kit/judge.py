"""One step of a campaign. This process makes the inputs, reads the clock and writes the verdict."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np

from . import processes
from .candidate import Candidate, Failed, Killed, WrongOutput
from .task import BrokenPack, Cases, Task, held_out


class Judge:
    def __init__(self, folder: Path, seed: int) -> None:
        self.candidate = Candidate(folder)
        self.task = Task()
        self.seed = seed
        self.doing = f"Importing {self.task.function}"

    def quality(self, hidden: Cases) -> dict[str, Any]:
        self.candidate.load(self.task.function)
        cases = [*self.task.timed.items(), *self.task.untimed.items(), *hidden.items()]
        for name, case in cases:
            self._calls(name, case, 1)
        return {"passed": True, "cases": [name for name, _ in cases]}

    def measure(self) -> dict[str, Any]:
        self.candidate.load(self.task.function)
        warmups, count = self.task.warmup_calls, self.task.warmup_calls + self.task.timed_calls
        samples = {name: self._calls(name, case, count)[warmups:] for name, case in self.task.timed.items()}
        # Other work on the machine only ever adds time, so the fastest call is the steadiest figure.
        return {"geomean_ms": statistics.geometric_mean(map(min, samples.values())), "calls_ms": samples}

    def _calls(self, name: str, case: dict[str, Any], count: int) -> list[float]:
        """Each has new inputs and is checked. Returns their times in ms."""
        times = []
        for number in range(1, count + 1):
            self.doing = f"Case {name}, call {number}"
            # The worker can read the seed in our argv, and work out a generator's state from the inputs it has seen.
            # So each call has a secret of its own.
            rng = np.random.default_rng([self.seed, int.from_bytes(os.urandom(16), "big")])
            arguments, wanted = self.task.draw(rng, case)
            output, seconds = self.candidate.call(arguments, self.task.dtype, wanted.shape)
            mismatch = self.task.mismatch(output, wanted)
            if mismatch:
                raise WrongOutput(mismatch)
            times.append(1000 * seconds)
        return times


def verdict(step: str, folder: Path, seed: int, holdout: Path | None) -> dict[str, Any]:
    judge = Judge(folder, seed)
    try:
        return judge.quality(held_out(holdout)) if step == "quality" else judge.measure()
    except Failed as failure:
        rejected = step == "quality" and isinstance(failure, WrongOutput)
        outcome = {"passed": False} if rejected else {"status": "candidate_failure"}
        return {**outcome, "reason": f"{judge.doing}: {failure}"[:1000]}


def main() -> None:
    parser = argparse.ArgumentParser(description="Judge a candidate by the optimization.py beside this kit.")
    parser.add_argument("step", choices=("quality", "measure"))
    parser.add_argument("candidate", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("result", type=Path)
    parser.add_argument("holdout", type=Path, nargs="?")
    given = parser.parse_args()
    processes.become_judge()
    try:
        result = verdict(given.step, given.candidate.resolve(), given.seed, given.holdout)
    except (BrokenPack, Killed) as problem:
        sys.exit(str(problem))
    finally:
        processes.end_descendants()
        _clear(given.result)
    with given.result.open("x") as file:
        json.dump(result, file)


def _clear(path: Path) -> None:
    """The candidate may have left a forged result there, or a link or a folder to keep ours out."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
