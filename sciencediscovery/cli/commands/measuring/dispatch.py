"""Hand work to a new conversation. A job's folder holds its prompt, and the id under which the lab keeps its books."""

import base64
import contextlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.declare import as_flag
from apps.api.operations import benchmarks as ops
from apps.benchmarks.arguments import MAX_ARTIFACT_BYTES
from apps.campaigns.setup import starter
from apps.errors import Conflict, Invalid, NotFound
from apps.ids import new_id
from apps.projects.storage import files
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call

REQUEST = "request.json"
KEPT = ("id", "title", "workspace", "max_minutes", "product_version", "pack", "pack_version", "prompt_sha256")


def job_id(job: Annotated[str, typer.Option(help="The job's folder, or its id.")]) -> str:
    if Path(job, REQUEST).is_file():
        return _request(Path(job), "id")
    if job.startswith("job_") and not Path(job).exists():
        return job
    raise NotFound("job_not_found", f"{job} is no job's folder: it has no {REQUEST}. `agents prepare` makes one.")


group = Group("agents", ops, job=job_id)


@group.command(ops.PrepareDispatchJob, without=["prompt", "request_id"])
def prepare(
    job: Annotated[Path, typer.Option(help="A new folder, for prompt.md and request.json.")],
    prompt_file: Annotated[Path, typer.Option(help="The work. Versions, entry point and budget are added.")],
    workspace: Annotated[Path, typer.Option(help="The folder in which the new conversation works.")],
    **given: Any,
) -> None:
    """The same again changes nothing."""
    again = (job / REQUEST).is_file()
    if not again and not starter.is_free(job):
        raise Conflict("directory_exists", f"{job} is not empty. A job needs a new folder.")
    if not workspace.is_dir():
        raise Invalid("invalid_path", f"The workspace {workspace} is not a folder.")
    request_id = _request(job, "request_id") if again else new_id("req")
    given |= {"prompt": files.read_text(prompt_file), "workspace": str(workspace.resolve()), "request_id": request_id}
    ops.PrepareDispatchJob.parse(given, lambda name: "--prompt-file" if name == "prompt" else as_flag(name))
    job.mkdir(parents=True, exist_ok=True)
    reply = call(ops.PrepareDispatchJob, **given)
    (job / "prompt.md").write_text(reply["prompt"], encoding="utf-8")
    request = {name: reply[name] for name in KEPT} | {"request_id": request_id}
    (job / REQUEST).write_text(json.dumps(request, indent=2) + "\n")
    show_job(reply | {"prompt_file": str(job.absolute() / "prompt.md")})


@group.command(ops.BindDispatchJob)
def bind(receipt: Annotated[Path, typer.Option(help="A file with what the host answered.")], **given: Any) -> None:
    show_job(call(ops.BindDispatchJob, receipt=_note(receipt), **given))


@group.command(ops.RecordDispatchJob)
def record(
    observation: Annotated[Path, typer.Option(help="A file with what the host reports. As JSON it may have `usage`.")],
    artifact: Annotated[list[Path] | None, typer.Option(help="A deliverable to keep. Repeats.")] = None,
    **given: Any,
) -> None:
    if sum(path.stat().st_size for path in artifact or []) > MAX_ARTIFACT_BYTES:
        raise Invalid("artifact_too_large", "The artifacts of one record may have 20 MiB in all.")
    if odd := [path for path in artifact or [] if not path.is_file()]:
        raise Invalid("invalid_file", f"The artifact {odd[0]} is not a file. Pack a folder into an archive first.")
    artifacts = [{"name": path.name, "base64": base64.b64encode(path.read_bytes())} for path in artifact or []]
    show_job(call(ops.RecordDispatchJob, observation=_note(observation), artifacts=artifacts, **given))


@group.shows(ops.DispatchJob, ops.GetDispatchJob)
def show_job(reply: Reply) -> None:
    names = ("id", "state", "may_create", "prompt_file", "host", "native_id", "campaign_id", "url", "message")
    output.show(reply, lambda: output.fields(output.labelled({name: reply.get(name) for name in names})))


def _request(folder: Path, field: str) -> str:
    request = files.read_json(folder / REQUEST)
    if not isinstance(request, dict) or not isinstance(request.get(field), str):
        raise Invalid("invalid_file", f"{folder / REQUEST} is not what `agents prepare` wrote: it has no {field}.")
    return str(request[field])


def _note(path: Path) -> dict[str, Any] | str:
    """A JSON object, or else plain words."""
    text = files.read_text(path)
    if not text.strip():
        raise Invalid("invalid_file", f"{path} is empty.")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            return document
    return text
