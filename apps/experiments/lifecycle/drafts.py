"""Check and plan new experiments, before any is stored. What holds for a whole batch is worked out once."""

import functools
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import PurePosixPath

from apps.accounts.users import Caller
from apps.agents.lifecycle import scope, state
from apps.agents.models import Task
from apps.errors import Conflict, Invalid
from apps.experiments.accounting import policy
from apps.experiments.arguments import RegisterArguments, SubmitArguments
from apps.experiments.lifecycle import handles, jobs, settle
from apps.experiments.models import Experiment
from apps.experiments.platforms import Identity, Order, Platform, registry
from apps.experiments.provenance import copies
from apps.experiments.provenance.recorder import Recorder
from apps.experiments.rules import completion, parameters
from apps.experiments.rules.outcome import SERVICES, Status
from apps.experiments.rules.parameters import Command
from apps.projects import selection
from apps.schemas import storable

NewExperiment = SubmitArguments | RegisterArguments


class Planner:
    """Serves one call. With an `original`, its experiments run that one's recorded code."""

    def __init__(
        self, caller: Caller, task: Task, options: Sequence[NewExperiment], original: Experiment | None = None
    ) -> None:
        self.caller, self.task, self.original, self.place = caller, task, original, handles.place_of(task)
        self.recorder = Recorder(caller, task, [one for one in options if isinstance(one, SubmitArguments)], original)
        self.platform = functools.cache(self._platform)
        self.reach: Callable[[tuple[str, ...], str | None], jobs.Reach] = functools.cache(self._reach)
        self.require_runner = functools.cache(lambda: selection.reach(caller, task.session, task.runner))

    def _platform(self, named: str | None) -> tuple[str, Platform]:
        name = named or policy.of(self.task.project_id).default_platform
        return name, registry.usable(self.caller, name)

    def _reach(self, words: tuple[str, ...], environment: str | None) -> jobs.Reach:
        return jobs.reach(self.caller, self.task, self.task.runner, words, environment)


class Draft:
    """An unsaved experiment, with the identity that its platform gives its resource."""

    def __init__(self, planner: Planner, options: NewExperiment, optional_kinds: Collection[str] = ()) -> None:
        state.require_open(task := planner.task)
        self.planner, self.options = planner, options
        self.platform_name, self.platform = planner.platform(options.platform)
        self.experiment = Experiment(
            task=task, session_id=task.session_id, run_id=options.request_id, group=options.group or ""
        )
        self.args: list[str] | None = None  # a registration has none
        self.env: Mapping[str, str] = {}
        self.folder = copies.folder_for(self.experiment.id) if planner.original else ""
        self.reach = jobs.Reach()
        if isinstance(options, SubmitArguments):
            self.identity = self._plan(options)
        else:
            self.identity = self.platform.find(planner.place, options.kind, options.name, options.workspace)
            self.experiment.title = storable(options.name)
        self.experiment.params = options.params
        self.experiment.required = options.required_for_task and self.identity.kind not in optional_kinds
        self.experiment.status = Status.SUBMISSION_UNKNOWN if self.args else Status.UNKNOWN

    def check_completion_file(self) -> None:
        experiment, kind = self.experiment, self.identity.kind
        if self.options.completion_file is None:
            if kind in SERVICES and experiment.required:
                raise Invalid(
                    "completion_file_required",
                    f"A running {kind} has finished nothing. Send a completion_file, or required_for_task: false.",
                )
            return
        path = parameters.fill(self.options.completion_file, self.options.params)
        experiment.completion_file = str(
            scope.resolve(experiment.task, str(PurePosixPath(self.folder, path)), own_only=True)
        )
        found = settle.read_file(experiment)
        if isinstance(found, completion.Lacking) and found.unusable:
            raise Invalid("completion_file_unusable", f"{path} {found.why}. Name a file that the job will write.")
        if isinstance(found, completion.Completion) or found.of_this_run:
            raise Conflict(
                "completion_file_stale", f"{path} holds this run id already. Send a new request_id, or another path."
            )

    def record(self) -> None:
        """Take the provenance, and for a rerun lay out the code. This comes after the checks, since it costs more."""
        if isinstance(self.options, SubmitArguments) and self.platform.runs_in_directory:
            recipe = self.planner.recorder.recipe(self.options, self.platform, self.identity)
            self.planner.recorder.lay_out(self.options, recipe, self.folder)
            self.experiment.provenance = recipe.plain()

    def _plan(self, given: SubmitArguments) -> Identity:
        planner, experiment, recorder = self.planner, self.experiment, self.planner.recorder
        if self.platform.runs_in_directory:
            planner.require_runner()
        elif unusable := [name for name in ("env", "inputs", "outputs") if getattr(given, name)]:
            message = f"{unusable[0]}: jobs on {self.platform_name} do not run in the Task's directory. Leave it out."
            raise Invalid("invalid_arguments", message)
        command = recorder.command(given)
        args, self.env = recorder.in_folder(command, self.folder)
        self.args = list(args)
        if self.platform.sandboxed:
            self.reach = self._reach(given, command)
        wanted = {name: getattr(given, name) for name in ("name", "cpus", "gpus", "memory")}
        wanted |= {"folder": self.folder, "original_memo": planner.original.resource.memo if planner.original else {}}
        order = Order(id=experiment.id, args=args, env=self.env, environment=given.environment or "", **wanted)
        identity = self.platform.plan(planner.place, order)
        title = identity.name if identity.name != experiment.id else shlex.join(command.args)
        experiment.title = storable(recorder.mask.text(title)[:200])
        return identity

    def _reach(self, given: SubmitArguments, command: Command) -> jobs.Reach:
        """Only a person at the console is shown the paths that they name. A rerun's command may be another's."""
        planner, recorder = self.planner, self.planner.recorder
        if not planner.caller.at_console:
            return planner.reach((), given.environment)
        if not planner.original:
            words = (*command.args, *command.env.values(), *recorder.input_paths(given).values())
            return planner.reach(words, given.environment)
        own = planner.reach(("true", *recorder.changed_values(given)), given.environment)
        shown = [*own["shown"], *planner.original.resource.reach.get("shown", [])]
        return jobs.Reach(shown=shown, may_confirm=own["may_confirm"])
