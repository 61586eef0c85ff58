from pathlib import PurePosixPath

from apps.agents.access import task_in_scope
from apps.agents.lifecycle import scope
from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.operations import files as ops
from apps.experiments import cloning
from apps.experiments.schemas import CommandRecord
from apps.projects import schemas
from apps.projects.arguments import SyncArguments
from apps.projects.models import Session, Sync
from apps.projects.storage import locations, sync, uploads, workspace
from apps.runners.daemon.wire import Parcel
from apps.schemas import Arguments

CLONE_OUTPUT = 4000  # characters


class SyncForAgent(schemas.SyncRecord):
    message: str = ""


def write_files(call: Call[ops.WriteFiles], session: Session) -> schemas.Written:
    return workspace.write_files(call.caller, session, call.arguments.files)


def read_file(call: Call[ops.ReadFile], session: Session) -> schemas.FileText:
    return workspace.read_file(call.caller, session, call.arguments.path, call.arguments.offset)


def list_workspace(call: Call[ops.ListWorkspace], session: Session) -> schemas.FileListing:
    return schemas.FileListing.model_validate(uploads.listing(session, call.arguments.path))


def compare_workspace(call: Call[ops.CompareWorkspace], session: Session) -> schemas.FileComparison:
    return schemas.FileComparison(**uploads.compare(session, call.arguments.as_files()))


def upload_files(call: Call[ops.UploadFiles], session: Session) -> schemas.Written:
    assert call.file
    size = sum(size for _, _, size in call.arguments.files.values())
    uploads.receive(call.caller, session, call.arguments, Parcel(size, call.file.chunks))
    return schemas.Written(workspace=str(session.workspace), files=len(call.arguments.files))


def download_files(call: Call[ops.DownloadFiles], session: Session) -> File:
    return File("files", *uploads.send(session, call.arguments.as_files()))


def download_file(call: Call[ops.DownloadFile], session: Session) -> File:
    return File(PurePosixPath(call.arguments.path).name, *uploads.send_one(session, call.arguments.path))


def clone_repository(call: Call[ops.CloneRepository], session: Session) -> CommandRecord:
    return CommandRecord.of(cloning.clone(call.caller, session, call.arguments, call.wait_seconds), CLONE_OUTPUT)


def push_files(call: Call[ops.PushFiles], session: Session) -> schemas.SyncRecord:
    return _begin(call, session, Sync.Direction.PUSH)


def pull_files(call: Call[ops.PullFiles], session: Session) -> schemas.SyncRecord:
    return _begin(call, session, Sync.Direction.PULL)


def get_sync(call: Call[ops.GetSync], begun: Sync) -> schemas.SyncRecord:
    """An agent gets a failure as a refusal, as it would have from the push or pull itself."""
    wait = sync.outcome if call.tool else sync.wait_briefly
    return _described(call, wait(begun, call.wait_seconds))


def list_syncs(call: Call[ops.ListSyncs], session: Session) -> Page[schemas.SyncRecord]:
    return Page(session.syncs.all(), schemas.SyncRecord.from_row)


def list_runner_files(call: Call[ops.ListRunnerFiles], session: Session) -> schemas.RunnerFiles:
    return locations.files_on(call.caller, session, call.arguments.runner, call.arguments.path)


def list_workspaces(call: Call[ops.ListWorkspaces], runner: str) -> Page[schemas.LocationRecord]:
    return Page(locations.known_on(call.caller, runner), lambda row: locations.describe(row, runner))


def delete_workspace(call: Call[ops.DeleteWorkspace], runner: str, session: Session) -> None:
    locations.delete(call.caller, session, runner, confirmed=call.arguments.confirm)


def _begin(call: Call[SyncArguments], session: Session, direction: str) -> schemas.SyncRecord:
    given = call.arguments.only(SyncArguments) if call.tool else call.arguments
    if task := task_in_scope(call.caller, call.task_id):
        given.paths = scope.to_copy(task, given.paths, reading=direction == Sync.Direction.PUSH)
    return _described(call, sync.outcome(sync.begin(call.caller, session, direction, given)))


def _described(call: Call[Arguments], begun: Sync) -> schemas.SyncRecord:
    message = "It goes on. Call sync_status to wait for it." if begun.state == Sync.State.RUNNING else ""
    return SyncForAgent.from_row(begun, message=message) if call.tool else schemas.SyncRecord.from_row(begun)
