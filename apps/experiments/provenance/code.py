"""Snapshot the code in a Task's directory. While stat data show no change, the last snapshot is used again."""

import bisect
import functools
import hashlib
import itertools
import math
import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path

from django.db.models import Q

from apps.accounts import masking
from apps.accounts.users import Caller
from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.errors import Invalid, Outage, Refusal
from apps.experiments.models import CodeIndex, Experiment, Resource
from apps.experiments.provenance import git_state, held_out
from apps.experiments.provenance.records import Code, Recipe, listed
from apps.experiments.rules import code_files
from apps.experiments.rules.code_files import Survey
from apps.experiments.rules.outcome import Status
from apps.ledger import evidence
from apps.projects.git import checkout, confined, ignoring
from apps.projects.git.client import Git
from apps.projects.models import Sync
from apps.projects.storage import locations, snapshot, transfers, tree
from apps.projects.storage.snapshot import Manifest
from apps.projects.storage.snapshot_rules import LINK, Selection
from apps.runners import transport
from apps.runners.daemon.filesystem.trees import SETTLED_NS
from apps.runners.models import LOCAL
from apps.schemas import storable

MAX_FILES, MAX_BYTES = 20_000, 100 * 2**20
MAX_DIFF_BYTES = 2**23
SETTLED_SECONDS = SETTLED_NS / 1e9


@functools.lru_cache(maxsize=8)
def files_of(sha256: str) -> Manifest:
    """A snapshot's manifest, which the caller must not change."""
    return snapshot.load(sha256)


def recorded(experiment: Experiment) -> Manifest:
    """What may be shown, or run again, of a run's snapshot."""
    if not (experiment.provenance and (recipe := Recipe.model_validate(experiment.provenance)).snapshot):
        return {}
    return held_out.without(files_of(recipe.snapshot), {experiment.task.directory, recipe.directory})


def take(caller: Caller, task: Task, mask: masking.Mask, named: Collection[str], declared: Sequence[str]) -> Code:
    """The code that the Task's jobs would run now. What cannot be recorded is said, and stops no job."""
    try:
        code = _Directory(caller, task, mask, named, declared).code()
        return code if task.runner == LOCAL or not code.snapshot else _as_on_runner(task, code, code.snapshot)
    except Outage:
        raise
    except code_files.TooManyNames:
        why = f"its directory has more than {code_files.MAX_NAMES:,} files that Git does not ignore."
    except (Refusal, OSError) as error:
        why = storable(str(error))[:500]
    return Code(notes=[f"The code was not recorded: {why}"])


class _Directory:
    def __init__(
        self, caller: Caller, task: Task, mask: masking.Mask, named: Collection[str], declared: Sequence[str]
    ) -> None:
        self.caller, self.task, self.root = caller, task, Path(task.directory)
        self.mask, self.named, self.declared, self.began = mask, named, declared, time.time()
        self.hidden = {path.removeprefix(f"{task.directory}/") for path in scope.hidden(task)} | {transfers.OWN_FOLDER}
        self.key = evidence.digest([task.project_id, task.directory])
        # At the console, Git has the user's own ignore rules too.
        self.git_stamps = [[int(caller.at_console)], *git_state.stamps(self.root)]

    def code(self) -> Code:
        index = CodeIndex.objects.filter(pk=self.key).first()
        if index and self._is_current(index):
            CodeIndex.objects.filter(pk=self.key, code=index.code).update(checked_at=self.began)
        else:
            index = self._scan_patiently(index)
            fields = ["code", "stamps", "git_stamps", "ignored", "checked_at"]
            CodeIndex.objects.bulk_create([index], update_conflicts=True, update_fields=fields, unique_fields=["key"])
        return Code.model_validate(index.code)

    def _is_current(self, index: CodeIndex) -> bool:
        if index.git_stamps != self.git_stamps:
            return False
        since = index.checked_at - SETTLED_SECONDS
        if self._survey(index.stamps, {*self.hidden, *index.ignored}, since).code != index.stamps:
            return False
        # A second change within one tick of the file system's clock leaves the same stamp.
        recent = [path for path, (changed, *_) in index.stamps.items() if changed / 1e9 > since]
        files = files_of(index.code["snapshot"]) if recent and index.code["snapshot"] else {}
        wanted = {path: list(files[path]) for path in recent if path in files and files[path].mode != LINK}
        return transport.connect(LOCAL).hashes(str(self.root), list(wanted), MAX_BYTES) == wanted if wanted else True

    def _survey(self, known: Collection[str], closed: Collection[str], since: float) -> Survey:
        """An unknown file that is older than `since` has been judged before, and was no code."""
        spans = functools.cache(lambda: _busy_spans(self.task, since))

        def is_result(changed: float) -> bool:
            return changed < since or bisect.bisect(spans(), changed) % 2 == 1

        folders = tree.with_parents(path.rpartition("/")[0] for path in known)
        return Survey(str(self.root), known, folders, closed, self.named, self.declared, is_result).run()

    def _scan_patiently(self, last: CodeIndex | None) -> CodeIndex:
        """A running job may remove a file between two looks at it, which fails that one scan."""
        for _ in range(2):
            try:
                return self._scan(last)
            except Invalid as refusal:
                if not isinstance(refusal.__cause__, FileNotFoundError):
                    raise
        return self._scan(last)

    def _scan(self, last: CodeIndex | None) -> CodeIndex:
        git = confined.git_for(self.caller, self.task.session, self.root)
        tracked = git_state.tracked(git, self.root)
        before = files_of(last.code["snapshot"]) if last and last.code["snapshot"] else {}
        survey = self._survey(tracked | before.keys(), self.hidden | self._ignored_at_top(git, tracked), 0)
        found = snapshot.scan(self.root, Selection(skip=set(survey.other)), git)
        found.files = {path: mode for path, mode in found.files.items() if path in survey.code}
        found.links = {path: target for path, target in found.links.items() if path in survey.code}
        ignored = {path for path in (*found.left_out, *survey.closed) if path == storable(path)} - self.hidden
        code = self._store(git, survey, found, before, tracked)
        stamps = {path: stamp for path, stamp in survey.code.items() if not tree.with_parents([path]) & ignored}
        state = {"stamps": stamps, "git_stamps": self.git_stamps, "ignored": sorted(ignored), "checked_at": self.began}
        return CodeIndex(
            key=self.key, project_id=self.task.project_id, directory=self.task.directory, code=code.plain(), **state
        )

    def _ignored_at_top(self, git: Git, tracked: set[str]) -> set[str]:
        """The ignored folders at the top, which may hold millions of files and so are not walked."""
        folders = {path.name for path in self.root.iterdir() if not path.name.startswith(".") and path.is_dir()}
        folders -= self.hidden | {path.partition("/")[0] for path in tracked}
        folders = {name for name in folders if name == storable(name) and not (self.root / name).is_symlink()}
        if not folders or not (tracked or (self.root / ".gitignore").exists()):
            return set()
        return ignoring.View(git, self.root, [".gitignore"]).ignored(folders)

    def _store(self, git: Git, survey: Survey, found: tree.Tree, before: Manifest, tracked: set[str]) -> Code:
        place = checkout.describe(git, self.root) if tracked else None
        code, paths = Code(commit=place and place.commit), [*found.files, *found.links]
        if not place and (self.root / ".git").exists():
            code.notes.append("No commit was recorded: its checkout has none, or cannot be read without a sandbox.")
        if len(paths) > MAX_FILES or sum(survey.code[path][1] for path in paths) > MAX_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB"
            code.notes.append(f"The code was not recorded: it has more than {limit}. Have Git ignore the data in it.")
            return code
        with_keys = _holding_credentials(found, before, self.mask)
        found.files = {path: mode for path, mode in found.files.items() if path not in with_keys}
        files = snapshot.of(found)
        code = _with_files(code, files)
        if place and place.uncommitted and (diff := git_state.uncommitted_diff(git, self.root, place, files, tracked)):
            if len(diff) > MAX_DIFF_BYTES:
                code.notes.append(
                    f"The uncommitted diff has more than {MAX_DIFF_BYTES // 2**20} MiB, and was not kept."
                )
            else:
                code.diff = evidence.store(self.mask.content(diff))
        if survey.too_large:
            code.notes.append(f"Left out of the snapshot for their size: {listed(survey.too_large)}.")
        if keys := [*with_keys, *(path for path in survey.keys if path in tracked or not place)]:
            code.notes.append(f"Left out of the snapshot, since they may hold secrets: {listed(keys)}.")
        return code


def _holding_credentials(found: tree.Tree, before: Manifest, mask: masking.Mask) -> set[str]:
    """The new and changed files that hold one of our tokens, or a key of a harness or a connector."""
    paths = set()
    for path, file in found.opened():
        content = file.read(code_files.MAX_FILE_BYTES + 1)
        if len(content) > code_files.MAX_FILE_BYTES:
            raise Invalid("snapshot_too_large", f"{path} is being written.")
        is_known = path in before and before[path].sha256 == hashlib.sha256(content).hexdigest()
        if not is_known and b"\0" not in content[:8000] and mask.content(content) != content:
            paths.add(path)
    return paths


def _with_files(code: Code, files: Manifest) -> Code:
    size = sum(entry.size for entry in files.values())
    return code.model_copy(update={"snapshot": snapshot.store(files), "files": len(files), "bytes": size})


def _as_on_runner(task: Task, code: Code, sha256: str) -> Code:
    """A remote job runs what was pushed, which may be less than the server has, or older."""
    here, root = files_of(sha256), locations.mirror(task.session, task.runner, task.directory)
    plain = [path for path, entry in here.items() if entry.mode != LINK]
    there = transport.connect(task.runner).hashes(root, plain, code_files.MAX_FILE_BYTES)
    different = {path: there[path] for path in plain if path in there and there[path][0] != here[path].sha256}
    if sum(size for _, _, size in different.values()) > MAX_BYTES:
        raise Invalid("snapshot_too_large", f"the Runner's copy has more than {MAX_BYTES // 2**20} MiB.")
    files = {path: here[path] for path in plain if path in there and path not in different}
    files |= transfers.fetch(task.runner, root, different)
    if files == here:
        return code
    name, notes = transport.name_of(task.runner), list(code.notes)
    if different:
        notes.append(f"The snapshot has {name}'s copy of {listed(list(different))}, and the server's differs.")
    if missing := [path for path in here if path not in there]:
        notes.append(f"Not on {name}, and so not in the snapshot: {listed(missing)}.")
    if code.commit:
        notes.append("The commit and the diff are those of the directory on the server.")
    return _with_files(code.model_copy(update={"notes": notes}), files)


def _busy_spans(task: Task, since: float) -> list[float]:
    """The sorted starts and ends of the times at which jobs, or pulls of their results, wrote in the directory."""
    recent = Q(ended_at=None) | Q(ended_at__gte=datetime.fromtimestamp(max(0, since - 1), UTC))
    here = Path(task.directory)
    nested = Q(task__directory__in=list(map(str, [here, *here.parents]))) | Q(task__directory__startswith=f"{here}/")
    jobs = Resource.objects.filter(recent, nested, project=task.project_id, task__runner=LOCAL, feed__isnull=False)
    jobs = jobs.exclude(status=Status.REJECTED).exclude(started_at=None, ended_at__isnull=False)
    pulls = Sync.objects.filter(recent, session=task.session_id, direction=Sync.Direction.PULL)
    rows = itertools.chain(*(some.order_by().values_list("created_at", "ended_at") for some in (jobs, pulls)))
    edges: list[float] = []
    for start, end in sorted(
        (began.timestamp(), ended.timestamp() + 1 if ended else math.inf) for began, ended in rows
    ):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += [start, end]
    return edges
