"""Run a block of steps in staged trees, and keep the record of each."""

from __future__ import annotations

import bisect
import contextlib
import time

from .. import machine
from ..filesystem.trees import Changes, Copy
from ..wire import Block, Step, StepRecord
from . import results
from .run import Run
from .steps import Outcome, StepRunner

FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, with which the kernel stamps files


class BlockRun(Run):
    def __init__(self, block: Block, data_dir: str, blob_dir: str, folder: str) -> None:
        super().__init__(data_dir, folder, block, alone=not (block.get("shared") or block.get("cpus")))
        self.block, self.blob_dir = block, blob_dir
        self.starts: list[int] = []

    def work(self) -> str:
        self._set_up()
        watch = machine.LoadWatch(self.gpus)
        try:
            return self._run_steps()
        finally:
            self.other_load = watch.others()
            if self.block.get("cpus"):  # it holds one core, so others are meant to use the rest
                self.other_load.pop("other_cpus", None)

    def _set_up(self) -> None:
        self.copies = {name: Copy(self.data_dir, self.block["stage"], name) for name in self.block["trees"]}
        for name, tree in self.block["trees"].items():
            self.copies[name].lay_out(tree, self.blob_dir)
        self.runner = StepRunner(self.block, self.data_dir, self.gpu_variables(), self.cores[-1], self._must_stop)
        self.laid_out = time.monotonic()

    def _run_steps(self) -> str:
        steps = self.block["steps"]
        while (first := len(self.starts)) < len(steps):
            if self._must_stop():
                break
            count = 2 if steps[first].get("beside_next") else 1
            exit_codes, go_on = self._run_together(first, steps[first : first + count])
            if None in exit_codes:
                break
            if not go_on:
                return "halted"
        else:
            return "finished"
        return "cancelled" if self.cancelled() else "timed_out"

    def _run_together(self, first: int, steps: list[Step]) -> tuple[list[int | None], bool]:
        """Run one step, or a concurrent pair. Returns their exit codes, and whether the block may go on."""
        for step in steps:
            if step.get("restores"):
                self.copies[step["tree"]].back_up()
        started_at = time.time()
        self.starts += [time.clock_gettime_ns(FILE_CLOCK)] * len(steps)
        with contextlib.ExitStack() as held:
            outcomes = self.runner.run(steps, held)
        go_on = all(map(_as_expected, outcomes, steps))
        last = not go_on or len(self.starts) == len(self.block["steps"])
        for step in steps:
            if step.get("restores"):
                self.copies[step["tree"]].restore(self.starts[first])
        for index, (step, outcome) in enumerate(zip(steps, outcomes), first):
            changed = self._check_trees(step, last=last)
            if step["builds"] and not changed:
                self.copies[step["tree"]].seal()
            self._save_step(index, started_at, outcome, changed)
            go_on = go_on and not changed
        return [outcome.ran.exit_code for outcome in outcomes], go_on

    def _save_step(self, index: int, started_at: float, outcome: Outcome, changed: Changes) -> None:
        ran = outcome.ran
        kept = {"stdout": ran.stdout or None, "stderr": ran.stderr or None, "result": outcome.result}
        files = {name: content for name, content in kept.items() if content is not None}
        for name, content in files.items():
            with open(f"{self.folder}/{index}.{name}", "wb") as file:
                file.write(content)
        self.record(
            StepRecord(
                index=index,
                started_at=started_at,
                seconds=ran.seconds,
                exit_code=ran.exit_code,
                changed=sorted(changed)[:10],
                changed_by=self._step_that_changed(changed) if changed else None,
                result_problem=outcome.result_problem,
                files=list(files),
                usage=ran.usage,
            )
        )

    def _step_that_changed(self, changed: Changes) -> int:
        """The index of the step that was running when the earliest of these changes was made."""
        earliest = min((ctime for ctime in changed.values() if ctime), default=time.time_ns())
        index, steps = max(0, bisect.bisect_right(self.starts, earliest) - 1), self.block["steps"]
        if index and steps[index - 1].get("beside_next"):
            # Of a concurrent pair, blame the owner of the changed tree. If neither owns it, blame the candidate.
            owners = [at for at in (index - 1, index) if any(p.startswith(f"{steps[at]['tree']}/") for p in changed)]
            return max(owners or (index - 1, index), key=lambda at: steps[at]["tree"])
        return index

    def _check_trees(self, step: Step, *, last: bool) -> Changes:
        """Find changed files: in the step's own declared files now, and in all others after the block's last step."""
        changed: Changes = {}
        for name, copy in self.copies.items():
            own = name == step["tree"]
            if own and step["builds"]:
                changed.update(copy.release_rebuilt(copy.changes(made_too=True)))
                continue
            if own or not self.block["sandbox"]:  # in the sandbox, the other trees were out of its reach
                changed.update(copy.remove_additions())
            if own or last:
                changed.update(copy.changes(made_too=last))
        return changed

    def _must_stop(self) -> bool:
        return time.monotonic() - self.began > self.block["time_limit"] or self.cancelled()


def _as_expected(outcome: Outcome, step: Step) -> bool:
    exit_code = outcome.ran.exit_code
    if exit_code is None or (exit_code and not step["optional"]):
        return False
    try:
        if step["expect"]:
            results.value_of(outcome.result, step["expect"])
    except results.Unusable:
        return False
    return True
