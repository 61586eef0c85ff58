"""Record the provenance of submissions. Those of one batch share one snapshot, one package list and their inputs."""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from django.utils.functional import cached_property

from apps.accounts import masking, vault
from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.errors import Invalid
from apps.experiments.arguments import SubmitArguments
from apps.experiments.lifecycle import jobs
from apps.experiments.models import Experiment
from apps.experiments.platforms import Identity, Platform
from apps.experiments.provenance import code, copies, packages, secrets
from apps.experiments.provenance.records import Recipe, RunInput, RunMachine, listed
from apps.experiments.rules import code_files, parameters
from apps.experiments.rules.parameters import Command
from apps.projects.storage import artifact_inputs, locations, private_paths
from apps.runners import transport
from apps.runners.models import LOCAL
from apps.runners.running import placement
from apps.schemas import ARTIFACT, storable

MAX_FOLDERS = MAX_WATCHED = 50


class Recorder:
    def __init__(
        self, caller: Caller, task: Task, submissions: Sequence[SubmitArguments], original: Experiment | None = None
    ) -> None:
        """A rerun has the code of its `original`."""
        self.caller, self.task, self.submissions, self.original = caller, task, submissions, original
        self.recorded_at = time.time()
        self._inputs: dict[str, RunInput] = {}
        self._packages: dict[tuple[packages.Choice, str], packages.Packages] = {}

    @cached_property
    def directory(self) -> str:
        return locations.mirror(self.task.session, self.task.runner, self.task.directory)

    @cached_property
    def mask(self) -> masking.Mask:
        """The Project's, once that has learned the secrets of these submissions."""
        for given in self.submissions:
            secrets.remember(self.task.project_id, given.env)
        return masking.for_project(self.task.project_id)

    def command(self, given: SubmitArguments) -> Command:
        """With its parameters and inputs filled in."""
        fill = functools.partial(parameters.fill, params=given.params, inputs=self.input_paths(given))
        return Command(list(map(fill, given.args)), {name: fill(value) for name, value in given.env.items()})

    def in_folder(self, command: Command, folder: str) -> Command:
        """The command as a rerun runs it in its own folder."""
        return copies.redirect(command, self._recorded, f"{self.directory}/{folder}") if folder else command

    def input_paths(self, given: SubmitArguments) -> dict[str, str]:
        return {name: one.path for name, one in self._inputs_of(given).items()}

    def recipe(self, given: SubmitArguments, platform: Platform, planned: Identity) -> Recipe:
        taken, command, inputs = self._recorded, self.command(given), self._inputs_of(given)
        found, inside = (
            self._packages_of(command, platform.script_of(planned), planned.environment),
            f"{self.directory}/",
        )
        files = code.files_of(taken.snapshot) if taken.snapshot else {}
        named = code_files.named_in(command.args, taken.directory)
        notes = [*taken.notes[: taken.code_notes], found.note, platform.provenance_note]
        if self.original:
            notes += _changes_since(taken, found, inputs)
        elif taken.snapshot and (missed := self._sources_among(named - files.keys())):
            notes.append(f"The command names {listed(missed)}, which is not in the snapshot.")
        own = {
            "args": given.args if self.original or given.args != command.args else None,
            "sealed_env": vault.seal(given.env) if given.env else "",
            "env": secrets.masked(command.env, self.mask),
            "python": found.python,
            "package_list": found.sha256,
            "editable": [f"{path}/".removeprefix(inside) for path in found.editable if f"{path}/".startswith(inside)],
            "machine": self._machine,
            "inputs": inputs,
            "outputs": given.outputs,
            "completion_file": given.completion_file and self._relative(given.completion_file),
            "sizes": given.model_dump(include={"cpus", "gpus", "memory"}, exclude_none=True),
            "watched": sorted(named & files.keys())[:MAX_WATCHED],
            "changed_before_start": None,
            "rerun_of": self.original and self.original.id,
            "notes": [storable(note) for note in notes if note],
        }
        self._written(given)  # refuses a pattern that names no parameter
        return taken.model_copy(update=own)

    def sources_differ_from(self, other: Experiment) -> bool:
        """Whether a source, a settings file or a named file of the other run's has been changed or removed."""
        if not (other.provenance and (theirs := Recipe.model_validate(other.provenance)).snapshot):
            return False
        now = code.files_of(self._recorded.snapshot) if self._recorded.snapshot else {}
        changed = (path for path, entry in code.recorded(other).items() if now.get(path) != entry)
        return any(
            code_files.is_source(path) or code_files.is_settings(path) or path in theirs.watched for path in changed
        )

    def changed_values(self, given: SubmitArguments) -> list[str]:
        """Of a rerun's parameters and variables, those that are not its original's."""
        assert self.original
        env = vault.unseal(self._recorded.sealed_env, {})
        params = [str(value) for name, value in given.params.items() if self.original.params.get(name) != value]
        return [*params, *(value for name, value in given.env.items() if env.get(name) != value)]

    def lay_out(self, given: SubmitArguments, recipe: Recipe, folder: str) -> None:
        if self.original:
            written = [*self._written(given), *map(self._relative, filter(None, [self.original.result_path]))]
            copies.lay_out(self.task, folder, recipe, code.recorded(self.original), written)

    def _written(self, given: SubmitArguments) -> list[str]:
        paths = [*given.outputs, *filter(None, [given.completion_file])]
        return [self._relative(parameters.fill(path, given.params)) for path in paths]

    def _inputs_of(self, given: SubmitArguments) -> dict[str, RunInput]:
        """Fingerprint the declared inputs. Artifacts among them are first copied to the Runner."""
        inputs = {}
        for name, declared in given.inputs.items():
            if (source := parameters.fill(declared, given.params)) not in self._inputs:
                self._inputs[source] = self._input(name, source)
            inputs[name] = self._inputs[source].model_copy(update={"declared": declared})
        return inputs

    def _packages_of(self, command: Command, script: str, environment: str) -> packages.Packages:
        choice = packages.choice_of([*command.args, script], command.env)
        if (choice, environment) not in self._packages:
            prefix = jobs.prefix_for(self.task, self.task.runner, environment)
            self._packages[choice, environment] = packages.of(choice, self._viewpoint, prefix)
        return self._packages[choice, environment]

    @cached_property
    def _recorded(self) -> Recipe:
        if self.original:
            return Recipe.model_validate(self.original.provenance)
        named, declared = set[str](), list[str]()
        for given in self.submissions:
            with contextlib.suppress(Invalid):  # that submission is refused by itself
                args = [parameters.fill(word, given.params, dict.fromkeys(given.inputs, "")) for word in given.args]
                named |= code_files.named_in(args, self.task.directory)
                declared += [self._relative(parameters.fill(path, given.params)) for path in given.inputs.values()]
                declared += self._written(given)
        taken = code.take(self.caller, self.task, self.mask, named, sorted(set(declared)))
        where = {"directory": self.directory, "folders": self._top_folders(), "recorded_at": self.recorded_at}
        return Recipe(**dict(taken), machine=self._machine, code_notes=len(taken.notes), **where)

    @cached_property
    def _machine(self) -> RunMachine:
        facts = transport.machine(self.task.runner)
        return RunMachine(
            name=transport.name_of(self.task.runner),
            system=facts["platform"],
            architecture=facts["architecture"],
            cpus=facts["cpus"],
            memory_bytes=facts["memory_bytes"],
            gpus=[gpu["name"] for gpu in facts["gpus"]],
        )

    @cached_property
    def _viewpoint(self) -> placement.Viewpoint:
        return jobs.viewpoint(self.caller, self.task, self.task.runner)

    def _input(self, name: str, source: str) -> RunInput:
        task = self.task
        if source.startswith(ARTIFACT):
            locations.note_use(task.session, task.runner)
            path = artifact_inputs.place(task.project_id, task.runner, self.directory, source)
        else:
            path = placement.locate(self._viewpoint, source)["real_path"]
            if task.runner == LOCAL:
                private_paths.refuse_to_copy(self.caller, task.project_id, Path(path))
        try:
            found = transport.connect(task.runner).input_print(path)
        except OSError as error:
            where = f"{source} on {transport.name_of(task.runner)}"
            raise Invalid("invalid_input", f"The input {name}, {where}, cannot be used: {error.strerror}.") from error
        return RunInput(declared=source, source=source, path=storable(path), **found)

    def _sources_among(self, names: set[str]) -> list[str]:
        if not (sources := sorted(filter(code_files.is_source, names))[:MAX_WATCHED]):
            return []
        sizes = transport.connect(self.task.runner).file_sizes([f"{self.directory}/{name}" for name in sources])
        return [name for name in sources if f"{self.directory}/{name}" in sizes]

    def _top_folders(self) -> list[str]:
        """A job may count on a folder for its results, though that is empty or ignored."""
        with contextlib.suppress(OSError), os.scandir(self.task.directory) as listing:
            names = [entry.name for entry in itertools.islice(listing, 5000) if entry.is_dir(follow_symlinks=False)]
            plain = (name for name in names if name == storable(name) and not name.startswith((".", "__")))
            return sorted(plain)[:MAX_FOLDERS]
        return []

    def _relative(self, path: str) -> str:
        return str(PurePosixPath(path)).removeprefix(f"{self.task.directory}/")


def _changes_since(original: Recipe, found: packages.Packages, inputs: Mapping[str, RunInput]) -> list[str]:
    """A rerun has its original's code, but today's packages and inputs."""
    was = {one.source: one.sha256 for one in original.inputs.values()}
    changed = [name for name, one in inputs.items() if was.get(one.source, one.sha256) != one.sha256]
    notes = [f"These inputs have changed since the run that it repeats: {listed(changed)}."] if changed else []
    if found.sha256 != original.package_list:
        notes.append("Its packages differ from those of the run that it repeats.")
    return notes
