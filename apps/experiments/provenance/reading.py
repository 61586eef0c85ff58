"""Read a run's provenance, and compare two runs."""

import functools
import json
import os
import shlex
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Any, Literal

from pydantic import Field

from apps.accounts import masking
from apps.errors import Conflict, NotFound
from apps.experiments.models import Experiment
from apps.experiments.provenance import code, start_check
from apps.experiments.provenance.records import Provenance, Recipe
from apps.ledger import evidence
from apps.projects.storage import diffs, snapshot
from apps.projects.storage.snapshot import Entry, Manifest
from apps.projects.storage.snapshot_rules import LINK
from apps.schemas import Document, storable

MAX_DIFFED_BYTES = 2**24  # of the files that differ
NOT_RECORDED = "Provenance is recorded for jobs that are submitted to a Runner or to Slurm, and this has none."


class ProvenanceRecord(Provenance):
    packages: dict[str, str] = Field(description="Their versions, by name.")
    paths: list[str] = Field(description="Of the snapshot's files.")


class Difference(Document):
    kind: Literal["command", "commit", "param", "env", "input", "package", "machine"]
    name: str
    first: Any
    second: Any


class RunComparison(Document):
    differences: list[Difference]
    changed_files: list[str]
    diff: str = Field(description="From the first's code to the second's.")
    notes: list[str] = Field(description="What could not be compared.")


def recipe_of(experiment: Experiment) -> Recipe | None:
    return Recipe.model_validate(experiment.provenance) if experiment.provenance else None


def describe(experiment: Experiment) -> ProvenanceRecord:
    if not (recipe := recipe_of(experiment)):
        raise Conflict("not_recorded", NOT_RECORDED)
    paths = sorted(code.recorded(experiment))
    return ProvenanceRecord(**dict(recipe), packages=packages_of(recipe), paths=paths)


def packages_of(recipe: Provenance) -> dict[str, str]:
    return dict(json.loads(evidence.read(recipe.package_list))) if recipe.package_list else {}


def require_code(experiment: Experiment) -> tuple[Recipe, Manifest]:
    recipe = recipe_of(experiment)
    if not (recipe and recipe.snapshot):
        raise Conflict("not_recorded", " ".join(recipe.notes) if recipe else NOT_RECORDED)
    return recipe, code.recorded(experiment)


def code_file(experiment: Experiment, path: str) -> Entry:
    if not (entry := require_code(experiment)[1].get(path)):
        raise NotFound("file_not_found", f"Its snapshot has no file {path[:200]!r}.")
    return entry


def uncommitted_diff(experiment: Experiment) -> bytes:
    recipe, files = require_code(experiment)
    if recipe.diff and len(files) < recipe.files:
        raise Conflict("held_out", "Some of its files are now held out by a campaign, so its diff is not shown.")
    if not recipe.commit:
        raise Conflict("not_recorded", "Its directory had no commit, so there is no diff. Its snapshot has the code.")
    return evidence.read(recipe.diff) if recipe.diff else b""


def archive(experiment: Experiment) -> tuple[int, Iterator[bytes]]:
    """The snapshot as a tar.gz file: its size and its bytes."""
    files, file = require_code(experiment)[1], tempfile.TemporaryFile()  # noqa: SIM115 - closed once it has been sent
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
        for path, entry in sorted(files.items()):
            info = tarfile.TarInfo(f"{experiment.id}/{path}")
            info.mtime = int(experiment.created_at.timestamp())
            if entry.mode == LINK:
                info.type, info.linkname = tarfile.SYMTYPE, snapshot.target_of(entry)
                tar.addfile(info)
                continue
            info.size, info.mode = entry.size, entry.mode
            with evidence.open_checked(entry.sha256) as content:
                tar.addfile(info, content)
    return file.seek(0, os.SEEK_END), _chunks(file)


def compare(first: Experiment, second: Experiment) -> RunComparison:
    sides, found = (first, second), RunComparison(differences=[], changed_files=[], diff="", notes=[])
    one, other = (_facts(side) for side in sides)
    for kind in one:
        if one[kind] is None or other[kind] is None:
            continue
        found.differences += _differences(kind, one[kind] or {}, other[kind] or {})
    recipes = [recipe_of(side) for side in sides]
    for side, recipe in zip(sides, recipes, strict=True):
        lacking = [
            what
            for what, field in {"code": "snapshot", "packages": "package_list"}.items()
            if not getattr(recipe, field, None)
        ]
        found.notes += [f"{side.id} has no record of its {' or '.join(lacking)}."] if lacking else []
        found.notes += [f"{side.id}: {said}"] if (said := start_check.warning(side)) else []
    if all(recipe and recipe.snapshot for recipe in recipes):
        manifests = list(map(code.recorded, sides))
        found.changed_files = list(snapshot.changes(*manifests))
        if (
            sum(files[path].size for files in manifests for path in found.changed_files if path in files)
            > MAX_DIFFED_BYTES
        ):
            found.notes.append(
                f"The files that differ have more than {MAX_DIFFED_BYTES // 2**20} MiB, so there is no diff."
            )
        elif found.changed_files:
            found.diff = storable(diffs.diff(manifests[0], manifests[1]).decode(errors="replace"))
    return found


def _facts(experiment: Experiment) -> dict[str, Mapping[str, Any] | None]:
    """By kind. What was not recorded is None."""
    resource, recipe = experiment.resource, recipe_of(experiment)
    command = masking.for_project(resource.project_id).text(shlex.join(resource.args or []))
    return {
        "command": {"command": command.replace(f"/{resource.folder}", "") if resource.folder else command},
        "param": experiment.params,
        "commit": recipe and {"commit": recipe.commit},
        "env": recipe and recipe.env,
        "input": recipe and {name: one.sha256 for name, one in recipe.inputs.items()},
        "package": packages_of(recipe) if recipe and recipe.package_list else None,
        "machine": recipe and recipe.machine.plain(),
    }


def _differences(kind: Any, first: Mapping[str, Any], second: Mapping[str, Any]) -> list[Difference]:
    names = sorted(name for name in {*first, *second} if first.get(name) != second.get(name))
    return [Difference(kind=kind, name=name, first=first.get(name), second=second.get(name)) for name in names]


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(functools.partial(file.read, 2**18), b"")
