from pathlib import PurePosixPath

from apps.agents.access import task_in_scope
from apps.agents.lifecycle import scope
from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.operations import files as ops
from apps.projects.arguments import SyncArguments
from apps.projects.models import Session, Sync
from apps.projects.schemas import (
    FileComparison,
    FileListing,
    FileText,
    LocationRecord,
    RunnerFiles,
    SyncRecord,
    Written,
)
from apps.projects.storage import locations, sync, uploads, workspace
from apps.runners.daemon.wire import Parcel


class SyncForAgent(SyncRecord):
    message: str = ""


def write_files(call: Call[ops.WriteFiles], session: Session) -> Written:
    return workspace.write_files(call.caller, session, call.arguments.files)


def read_file(call: Call[ops.ReadFile], session: Session) -> FileText:
    return workspace.read_file(session, call.arguments.path, call.arguments.offset)


def list_workspace(call: Call[ops.ListWorkspace], session: Session) -> FileListing:
    return FileListing.model_validate(uploads.listing(session, call.arguments.path))


def compare_workspace(call: Call[ops.CompareWorkspace], session: Session) -> FileComparison:
    return FileComparison(**uploads.compare(session, call.arguments.as_files()))


def upload_files(call: Call[ops.UploadFiles], session: Session) -> Written:
    assert call.file
    size = sum(size for _, _, size in call.arguments.files.values())
    uploads.receive(call.caller, session, call.arguments, Parcel(size, call.file.chunks))
    return Written(workspace=str(session.workspace), files=len(call.arguments.files))


def download_files(call: Call[ops.DownloadFiles], session: Session) -> File:
    return File("files", *uploads.send(session, call.arguments.as_files()))


def download_file(call: Call[ops.DownloadFile], session: Session) -> File:
    return File(PurePosixPath(call.arguments.path).name, *uploads.send_one(session, call.arguments.path))


def push_files(call: Call[ops.PushFiles], session: Session) -> SyncRecord:
    return _begin(call, session, Sync.Direction.PUSH)


def pull_files(call: Call[ops.PullFiles], session: Session) -> SyncRecord:
    return _begin(call, session, Sync.Direction.PULL)


def get_sync(call: Call[ops.GetSync], begun: Sync) -> SyncRecord:
    """An agent gets a failure as a refusal, as it would have from the push or pull itself."""
    wait = sync.outcome if call.tool else sync.wait_briefly
    return _described(wait(begun, call.wait_seconds), for_agent=call.tool is not None)


def list_syncs(call: Call[ops.ListSyncs], session: Session) -> Page[SyncRecord]:
    return Page(session.syncs.all(), SyncRecord.of)


def list_runner_files(call: Call[ops.ListRunnerFiles], session: Session) -> RunnerFiles:
    return locations.files_on(call.caller, session, call.arguments.runner, call.arguments.path)


def list_workspaces(call: Call[ops.ListWorkspaces], runner: str) -> Page[LocationRecord]:
    return Page(locations.known_on(call.caller, runner), lambda row: locations.describe(row, runner))


def delete_workspace(call: Call[ops.DeleteWorkspace], runner: str, session: Session) -> None:
    locations.delete(call.caller, session, runner, confirmed=call.arguments.confirm)


def _begin(call: Call[SyncArguments], session: Session, direction: str) -> SyncRecord:
    given = call.arguments.only(SyncArguments) if call.tool else call.arguments
    if task := task_in_scope(call.caller, call.task_id):
        given.paths = scope.to_copy(task, given.paths, reading=direction == Sync.Direction.PUSH)
    return _described(sync.outcome(sync.begin(call.caller, session, direction, given)), for_agent=call.tool is not None)


def _described(begun: Sync, *, for_agent: bool) -> SyncRecord:
    if not for_agent:
        return SyncRecord.of(begun)
    record = SyncForAgent.of(begun)
    record.message = "" if record.has_outcome() else "It goes on. Call sync_status to wait for it."
    return record
