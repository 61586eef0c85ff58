"""Lay a run's recorded code out in a new folder on a Runner, for a rerun. The Task's own files stay as they are."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.errors import Unavailable
from apps.experiments.provenance.records import Recipe
from apps.experiments.rules.parameters import Command
from apps.projects.storage import locations, snapshot, transfers, tree
from apps.projects.storage.snapshot import Manifest
from apps.projects.storage.snapshot_rules import LINK
from apps.runners.daemon.wire import Surroundings
from apps.runners.models import Host
from apps.runners.transport import connect, name_of
from apps.schemas import ARTIFACT


def folder_for(experiment_id: str) -> str:
    """From the Task's directory."""
    return f"{transfers.OWN_FOLDER}/reruns/{experiment_id}"


def redirect(command: Command, recipe: Recipe, copy: str) -> Command:
    """Make a command use the copy, where it names the directory by its full path or imports from it."""
    own = re.compile(rf"""{re.escape(recipe.directory)}(?=$|[\s'":;]|/(?!{re.escape(transfers.OWN_FOLDER)}/))""")
    args = [own.sub(lambda _: copy, word) for word in command.args]
    env = {name: own.sub(lambda _: copy, value) for name, value in command.env.items()}
    if recipe.editable:
        folders = [f"{copy}/{folder}".rstrip("/") for folder in recipe.editable]
        env["PYTHONPATH"] = ":".join([*filter(None, [env.get("PYTHONPATH")]), *folders])
    return Command(args, env)


def lay_out(task: Task, folder: str, recipe: Recipe, files: Manifest, written: Sequence[str]) -> None:
    """`written` are the patterns of what the job writes."""
    runner, directory = task.runner, locations.mirror(task.session, task.runner, task.directory)
    copy = f"{directory}/{folder}"
    links = {path: _target(path, snapshot.target_of(one), directory) for path, one in files.items() if one.mode == LINK}
    for given in recipe.inputs.values():  # which it needs even if they have changed
        path = os.path.normpath(given.source).removeprefix(f"{recipe.directory}/")
        if not (given.source.startswith(ARTIFACT) or path.startswith(("/", "..", "~")) or snapshot.below(files, path)):
            links[path] = given.path
    folders = tree.with_parents(path.rpartition("/")[0] for path in [*files, *links])
    offset = Host.objects.filter(pk=runner).values_list("clock_offset_ms", flat=True).first() or 0
    surroundings = Surroundings(
        code_folders=["", *sorted(folders)],
        folders=[name for name in recipe.folders if name not in folders and name not in links],
        links={path: target for path, target in links.items() if path != "."},
        written=list(written),
        hidden=[path.removeprefix(f"{task.directory}/") for path in scope.hidden(task)],
        recorded_at=recipe.recorded_at + offset / 1000,
    )
    try:
        transfers.own_folder(runner, directory)
        transfers.put(runner, copy, {path: entry for path, entry in files.items() if entry.mode != LINK})
        connect(runner).link_surroundings(directory, copy, surroundings)
    except OSError as error:
        raise Unavailable("code_not_restored", f"Its code could not be put on {name_of(runner)}: {error}.") from error


def _target(link: str, target: str, directory: str) -> str:
    """A relative link that leads out of the code would lead elsewhere from the copy."""
    led_to = os.path.normpath(PurePosixPath(link).parent / target)
    return f"{directory}/{led_to}" if led_to.partition("/")[0] == ".." else target
