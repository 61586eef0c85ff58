"""Run a block of steps in staged trees, with the machine to themselves."""

from __future__ import annotations

import bisect
import contextlib
import os
import stat
import time

from . import machine, results
from .files import remove
from .process import Command, Parent, Ran
from .run import Run
from .sandbox import Walls
from .trees import Changes, Copy
from .wire import PORT, Block, Step, StepRecord, result_path, scratch_path, tree_path

FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, with which the kernel stamps files


class BlockRun(Run):
    def __init__(self, block: Block, data_dir: str, blob_dir: str, folder: str) -> None:
        super().__init__(data_dir, folder, block, alone=not block.get("shared"))
        self.block, self.blob_dir = block, blob_dir
        self.starts: list[int] = []

    def work(self) -> str:
        self._set_up()
        watch = machine.LoadWatch(self.gpus)
        try:
            return self._run_steps()
        finally:
            self.other_load = watch.others()

    def _run_steps(self) -> str:
        for index, step in enumerate(self.block["steps"]):
            if self._must_stop():
                break
            record, go_on = self._run_step(index, step)
            self.record(record)
            if record["exit_code"] is None:
                break
            if not go_on:
                return "halted"
        else:
            return "finished"
        return "cancelled" if self.cancelled() else "timed_out"

    def _set_up(self) -> None:
        self.parent = Parent()
        writes = [self.block["cwd"]] if "cwd" in self.block else []
        self.walls = Walls(self.block["sandbox"], self.data_dir, writes) if self.block["sandbox"] else None
        self.copies = {name: Copy(self.data_dir, self.block["stage"], name) for name in self.block["trees"]}
        for name, tree in self.block["trees"].items():
            self.copies[name].lay_out(tree, self.blob_dir)
        self.laid_out = time.monotonic()

    def _run_step(self, index: int, step: Step) -> tuple[StepRecord, bool]:
        stage, own = self.block["stage"], self.copies[step["tree"]]
        started_at = time.time()
        self.starts.append(time.clock_gettime_ns(FILE_CLOCK))
        with contextlib.ExitStack() as held:
            ran = self._run_commands(step, held)
            result, result_problem = _take_result(result_path(self.data_dir, stage, step["scratch"]))
        go_on = ran.exit_code is not None and (ran.exit_code == 0 or step["optional"]) and _as_expected(result, step)
        changed = self._tidy(step, last=not go_on or index == len(self.block["steps"]) - 1)
        if step["builds"] and not changed:
            own.seal()
        # A change that is found late belongs to the step that was running when it was made.
        earliest = min((ctime for ctime in changed.values() if ctime), default=time.time_ns())

        kept = {"stdout": ran.stdout or None, "stderr": ran.stderr or None, "result": result}
        files = {name: content for name, content in kept.items() if content is not None}
        for name, content in files.items():
            with open(f"{self.folder}/{index}.{name}", "wb") as file:
                file.write(content)
        record = StepRecord(
            index=index,
            started_at=started_at,
            seconds=ran.seconds,
            exit_code=ran.exit_code,
            changed=sorted(changed)[:10],
            changed_by=max(0, bisect.bisect_right(self.starts, earliest) - 1) if changed else None,
            result_problem=result_problem,
            files=list(files),
        )
        return record, go_on and not changed

    def _run_commands(self, step: Step, held: contextlib.ExitStack) -> Ran:
        if "service" not in step:
            command = self._prepared(step, step["argv"], step["scratch"], step["reads"], held)
            return self.parent.run(command, self._must_stop)
        from . import service  # few blocks need it

        wanted, port = step["service"], service.free_port()
        serving, asking, (url,) = (
            [word.replace(PORT, port) for word in words]
            for words in (wanted["argv"], step["argv"], [wanted["ready_url"]])
        )
        its_own: Step = {**step, "env": wanted["env"]}
        server = self._prepared(its_own, serving, f"{step['scratch']}-service", wanted["reads"], held)
        client = self._prepared(step, asking, step["scratch"], step["reads"], held)
        return service.run_against(self.parent, server, url, wanted["ready_seconds"], client, self._must_stop)

    def _prepared(
        self, step: Step, argv: list[str], scratch_name: str, reads: list[str], held: contextlib.ExitStack
    ) -> Command:
        """With scratch space and a sandbox of its own, for as long as they are `held`."""
        stage, root = self.block["stage"], self.copies[step["tree"]].root
        scratch = scratch_path(self.data_dir, stage, scratch_name)
        os.makedirs(f"{scratch}/tmp")
        held.callback(remove, scratch)
        env = {"HOME": scratch, **self.block["env"], **step["env"], **self.gpu_variables()}
        command = Command(argv, self.block.get("cwd", root), env)
        if not self.walls:
            env.setdefault("TMPDIR", f"{scratch}/tmp")
            return command
        shown = [tree_path(self.data_dir, stage, name) for name in reads]
        return held.enter_context(self.walls.around(command, tmp=f"{scratch}/tmp", reads=shown, staged=[root, scratch]))

    def _tidy(self, step: Step, *, last: bool) -> Changes:
        """Each step's own declared files are checked at once. The rest can wait for the block's last step."""
        changed: Changes = {}
        for name, copy in self.copies.items():
            own = name == step["tree"]
            if own and step["builds"]:
                changed.update(copy.changes(made_too=True))
                continue
            if own or not self.walls:  # in the sandbox, the other trees were out of its reach
                changed.update(copy.sweep())
            if own or last:
                changed.update(copy.changes(made_too=last))
        return changed

    def _must_stop(self) -> bool:
        return time.monotonic() - self.began > self.block["time_limit"] or self.cancelled()


def _take_result(path: str) -> tuple[bytes | None, str]:
    """The step made this file, so it may be a link to a secret, or a pipe that never ends."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return None, "its result is not a regular file"
        with open(path, "rb") as file:
            content = file.read(results.RESULT_LIMIT + 1)
    except FileNotFoundError:
        return None, ""
    except OSError as error:
        return None, f"its result cannot be read ({error.strerror})"
    return (content, "") if len(content) <= results.RESULT_LIMIT else (None, "its result is larger than 1 MiB")


def _as_expected(result: bytes | None, step: Step) -> bool:
    try:
        if step["expect"]:
            results.value_of(result, step["expect"])
    except results.Unusable:
        return False
    return True
