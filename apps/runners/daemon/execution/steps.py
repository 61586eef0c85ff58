"""Run the commands of a step: its own, its service's and its scorer's, each with fresh scratch space and a sandbox."""

from __future__ import annotations

import contextlib
import os
from typing import Callable, NamedTuple, Sequence

from ..filesystem import step_files
from ..filesystem.files import remove, short_tmp
from ..processes.process import Command, Parent, Ran
from ..sandboxing import sandbox
from ..wire import PORT, Block, Step, outputs_path, result_path, scorer_scratch, scratch_path, stage_path, tree_path
from . import results


class Outcome(NamedTuple):
    ran: Ran
    result: bytes | None
    result_problem: str


class StepRunner:
    def __init__(
        self, block: Block, data_dir: str, variables: dict[str, str], core: int, must_stop: Callable[[], bool]
    ) -> None:
        self._block, self._variables, self._core, self._must_stop = block, variables, core, must_stop
        self._stage, self._data_dir = (data_dir, block["stage"]), data_dir
        self._parent = Parent()
        self._sandboxes: dict[tuple[bool, bool, tuple[str, ...]], sandbox.Sandboxed] = {}

    def run(self, steps: list[Step], held: contextlib.ExitStack) -> list[Outcome]:
        """Run one step, or two at once on one core. Their scratch space stays until `held` is closed."""
        if len(steps) > 1:
            from ..processes import forks  # few blocks need it

            commands = [self._command(step, held, at_once=True) for step in steps]
            runs = forks.on_one_core(commands, self._core, self._must_stop)
        elif "service" in steps[0]:
            runs = [self._run_with_service(steps[0], held)]
        else:
            runs = [self._parent.run(self._command(steps[0], held), self._must_stop)]
        return [self._explained(step, self._outcome(step, ran, held)) for step, ran in zip(steps, runs)]

    def _run_with_service(self, step: Step, held: contextlib.ExitStack) -> Ran:
        from ..processes import forks
        from . import service

        wanted, port = step["service"], service.free_port()
        serving, asking, (url,) = (
            [word.replace(PORT, port) for word in words]
            for words in (wanted["argv"], step["argv"], [wanted["ready_url"]])
        )
        # The two share one loopback, so it is not their own sandboxes that cut them off.
        client: Step = {**step, "argv": asking, "offline": False}
        server: Step = {**client, "argv": serving, "env": wanted["env"], "reads": wanted["reads"]}
        server["scratch"] = f"{step['scratch']}-service"
        commands = self._command(server, held), self._command(client, held, cwd=wanted.get("client_tree"))

        def work(parent: Parent) -> Ran:
            return service.run_against(parent, commands[0], url, wanted["ready_seconds"], commands[1], self._must_stop)

        return forks.in_own_network(work) if step.get("offline") and self._block["sandbox"] else work(self._parent)

    def _outcome(self, step: Step, ran: Ran, held: contextlib.ExitStack) -> Outcome:
        own_result = result_path(*self._stage, step["scratch"])
        outcome = Outcome(ran, *step_files.take_result(own_result, raw_timings=step.get("raw_timings", False)))
        if "scorer" not in step or ran.exit_code != 0 or results.is_failure(outcome.result):
            return outcome
        if problem := step_files.problem_with_outputs(outputs_path(*self._stage, step["scratch"])):
            return Outcome(ran, None, problem)
        scored = self._parent.run(self._scorer(step, held), self._must_stop)
        log = scored.stdout + scored.stderr
        stderr = b"\n".join(filter(None, [ran.stderr, log and b"[score]\n" + log]))
        result = step_files.take_result(result_path(*self._stage, scorer_scratch(step["scratch"])))
        return Outcome(ran._replace(exit_code=scored.exit_code, stderr=stderr), *result)

    def _explained(self, step: Step, outcome: Outcome) -> Outcome:
        ran = outcome.ran
        if not ran.exit_code or not (sandboxed := self._sandbox_for(offline=step.get("offline", False))):
            return outcome
        cwd, stage = self._block.get("cwd", self._tree(step["tree"])), stage_path(*self._stage)
        line = sandboxed.explain(ran, ran.stdout[-2000:] + b"\n" + ran.stderr[-2000:], cwd, [stage])
        return outcome._replace(ran=ran._replace(stderr=ran.stderr + line))

    def _command(
        self, step: Step, held: contextlib.ExitStack, *, at_once: bool = False, cwd: str | None = None
    ) -> Command:
        scratch = self._scratch(step["scratch"], held)
        if "scorer" in step:
            os.mkdir(outputs_path(*self._stage, step["scratch"]))
        folder = self._block.get("cwd", self._tree(cwd or step["tree"]))
        command = Command(step["argv"], folder, self._environment(step["env"], scratch, held))
        if sandboxed := self._sandbox_for(offline=step.get("offline", False), at_once=at_once):
            reads, staged = [self._tree(name) for name in step["reads"]], [self._tree(step["tree"]), scratch]
            return held.enter_context(sandboxed.around(command, tmp=f"{scratch}/tmp", reads=reads, staged=staged))
        keep_apart = at_once and self._block.get("keep_apart")
        return sandbox.read_only(command, self._data_dir, [scratch, command.env["TMPDIR"]]) if keep_apart else command

    def _scorer(self, step: Step, held: contextlib.ExitStack) -> Command:
        scorer, scratch = step["scorer"], self._scratch(scorer_scratch(step["scratch"]), held)
        command = Command(scorer["argv"], self._tree(scorer["tree"]), self._environment(scorer["env"], scratch, held))
        if sandboxed := self._sandbox_for(offline=step.get("offline", False), gaps=scorer["gaps"]):
            reads = [*map(self._tree, scorer["reads"]), outputs_path(*self._stage, step["scratch"])]
            return held.enter_context(sandboxed.around(command, tmp=f"{scratch}/tmp", reads=reads, staged=[scratch]))
        return command

    def _tree(self, name: str) -> str:
        return tree_path(*self._stage, name)

    def _scratch(self, name: str, held: contextlib.ExitStack) -> str:
        scratch = scratch_path(*self._stage, name)
        os.makedirs(f"{scratch}/tmp")
        held.callback(remove, scratch)
        return scratch

    def _environment(self, own: dict[str, str], scratch: str, held: contextlib.ExitStack) -> dict[str, str]:
        tmp = {} if self._block["sandbox"] else {"TMPDIR": held.enter_context(short_tmp())}
        return {"HOME": scratch, **tmp, **self._block["env"], **own, **self._variables}

    def _sandbox_for(
        self, *, offline: bool, at_once: bool = False, gaps: Sequence[str] = ()
    ) -> sandbox.Sandboxed | None:
        """The cached sandbox for a step, if any. Two steps that run at once in the caller's folder may only read it."""
        shared, key = self._block["sandbox"], (offline, at_once, tuple(gaps))
        if shared and key not in self._sandboxes:
            cwd, own = [self._block["cwd"]] if "cwd" in self._block else [], shared.copy()
            own.update({"shown": shared["shown"] + cwd, "gaps": [*shared["gaps"], *gaps], "offline": offline})
            self._sandboxes[key] = sandbox.Sandboxed(own, self._data_dir, [] if at_once else cwd)
        return self._sandboxes.get(key)
