"""Hand work to a new conversation. A job's folder holds its prompt, and the id under which the lab keeps its books."""

import base64
import contextlib
import json as jsonlib
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.benchmarks.arguments import MOST_ARTIFACT_BYTES, BindArguments, PrepareArguments, RecordArguments
from apps.campaigns import starter
from apps.errors import Conflict, Invalid, NotFound
from apps.ids import new_id
from apps.projects import files
from sciencediscovery.cli import output
from sciencediscovery.cli.flags import sent, spell
from sciencediscovery.cli.lab import Reply, open_packs
from sciencediscovery.cli.output import Json

app = typer.Typer(help="Hand work to a new conversation of your own agent. For the server's agents, see `agent`.")

REQUEST = "request.json"
KEPT = ("id", "title", "workspace", "max_minutes", "product_version", "pack", "pack_version", "prompt_sha256")
Job = Annotated[str, typer.Option(help="The job's folder, or its id.")]


@app.command()
def prepare(
    job: Annotated[Path, typer.Option(help="A new folder, for prompt.md and request.json.")],
    prompt_file: Annotated[Path, typer.Option(help="The work. Versions, entry point and budget are added.")],
    workspace: Annotated[Path, typer.Option(help="The folder in which the new conversation works.")],
    title: Annotated[str, typer.Option()],
    max_minutes: Annotated[float, typer.Option()],
    pack: Annotated[str | None, typer.Option(help="The id of the pack, if the work is one.")] = None,
    session: str | None = None,
    json: Json = False,
) -> None:
    """Write the job down. The same again changes nothing."""
    again = (job / REQUEST).is_file()
    if not again and not starter.is_free(job):
        raise Conflict("directory_exists", f"{job} is not empty. A job needs a new folder.")
    if not workspace.is_dir():
        raise Invalid("invalid_path", f"The workspace {workspace} is not a folder.")
    given = sent(
        prompt=files.read_text(prompt_file),
        workspace=str(workspace.resolve()),
        title=title,
        max_minutes=max_minutes,
        pack=pack,
        session=session,
        request_id=_request(job, "request_id") if again else new_id("req"),
    )
    arguments = PrepareArguments.parse(given, lambda name: "--prompt-file" if name == "prompt" else spell(name))
    job.mkdir(parents=True, exist_ok=True)
    reply = open_packs().prepare(arguments)
    (job / "prompt.md").write_text(reply["prompt"], encoding="utf-8")
    request = {name: reply[name] for name in KEPT} | {"request_id": arguments.request_id}
    (job / REQUEST).write_text(jsonlib.dumps(request, indent=2) + "\n")
    _show(reply | {"prompt_file": str(job.absolute() / "prompt.md")})


@app.command()
def dispatch(job: Job, json: Json = False) -> None:
    """Ask for leave to open the conversation. Only the first call answers `may_create: true`."""
    _show(open_packs().dispatch(job_id(job)))


@app.command()
def bind(
    job: Job,
    host: Annotated[str, typer.Option(help="The agent program that opened the conversation.")],
    session_id: Annotated[str, typer.Option(help="That host's own id for it.")],
    receipt: Annotated[Path, typer.Option(help="A file with what the host answered.")],
    json: Json = False,
) -> None:
    """Tie the job to its conversation. The same id again changes nothing, and another is refused."""
    arguments = BindArguments.parse({"host": host, "session_id": session_id, "receipt": _note(receipt)}, spell)
    _show(open_packs().bind(job_id(job), arguments))


@app.command()
def record(
    job: Job,
    observation: Annotated[Path, typer.Option(help="A file with what the host reports. As JSON it may have `usage`.")],
    artifact: Annotated[list[Path] | None, typer.Option(help="A deliverable to keep. Repeats.")] = None,
    campaign_id: Annotated[str | None, typer.Option(help="Its campaign, unless that was started with --job.")] = None,
    json: Json = False,
) -> None:
    """Keep what came back."""
    if sum(path.stat().st_size for path in artifact or []) > MOST_ARTIFACT_BYTES:
        raise Invalid("artifact_too_large", "The artifacts of one record may have 20 MiB in all.")
    if odd := [path for path in artifact or [] if not path.is_file()]:
        raise Invalid("invalid_file", f"The artifact {odd[0]} is not a file. Pack a folder into an archive first.")
    artifacts = [{"name": path.name, "base64": base64.b64encode(path.read_bytes())} for path in artifact or []]
    given = {"observation": _note(observation), "artifacts": artifacts, "campaign_id": campaign_id}
    _show(open_packs().record(job_id(job), RecordArguments.parse(given, spell)))


@app.command()
def status(job: Job, json: Json = False) -> None:
    """How it stands. Only its campaign's final is a result."""
    _show(open_packs().job(job_id(job)))


def job_id(named: str) -> str:
    if Path(named, REQUEST).is_file():
        return _request(Path(named), "id")
    if named.startswith("job_") and not Path(named).exists():
        return named
    raise NotFound("job_not_found", f"{named} is no job's folder: it has no {REQUEST}. `agents prepare` makes one.")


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
        if isinstance(document := jsonlib.loads(text), dict):
            return document
    return text


def _show(reply: Reply) -> None:
    names = ("id", "state", "may_create", "prompt_file", "host", "native_id", "campaign_id", "url", "message")
    output.show(reply, lambda: output.fields({name.replace("_", " ").capitalize(): reply.get(name) for name in names}))
