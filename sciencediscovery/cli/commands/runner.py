import getpass
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.operations import projects
from apps.api.operations import runners as ops
from apps.errors import Invalid
from apps.projects.storage import files
from apps.version import __version__
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group, ProjectId, project_id
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.transport import Reply, call, sent

Name = Annotated[str, typer.Argument(help="The machine's name in the catalog.")]

group = Group("runner", ops)
group.table(ops.ListRunners, "name connection_kind state problem")
group.confirms(ops.DeleteRemoteHost, "removed")


@group.app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: int = 4311,
    data_dir: Annotated[str | None, typer.Option(help="By default, a folder in this account's home.")] = None,
) -> None:
    """Be a self-managed Runner. Its token is in SCIENCEDISCOVERY_RUNNER_TOKEN."""
    from apps.runners.daemon import serve

    serve.on_port(host, port, data_dir or serve.default_data_dir(), __version__)


@group.app.command()
def program(file: Annotated[Path, typer.Argument(help="Such as runner.pyz.")], json: Json = False) -> None:
    """Write the Runner as one file. `python3 runner.pyz serve` needs only Python 3.8."""
    from apps.runners.machines.program import zipapp

    file.write_bytes(zipapp())
    file.chmod(0o755)
    output.show({"output": str(file.absolute())})


@group.app.command()
def add(
    name: Name,
    destination: Annotated[
        str | None, typer.Argument(help="USER@HOST:PORT, an alias in --ssh-config, or a self-managed Runner's URL.")
    ] = None,
    key: Annotated[Path | None, typer.Option(help="A private key's file.")] = None,
    certificate: Annotated[Path | None, typer.Option(help="By default, KEY-cert.pub if it exists.")] = None,
    password: Annotated[bool, typer.Option("--password", help="Ask for one, or read it from stdin.")] = False,
    ssh_config: Annotated[Path | None, typer.Option(help="Such as ~/.ssh/config.")] = None,
    proxy_jump: Annotated[str | None, typer.Option(help="Bastions: USER@HOST:PORT,...")] = None,
    python: Annotated[str | None, typer.Option(help="Python 3.8+ there, if it is not on the PATH.")] = None,
    data_dir: Annotated[str | None, typer.Option(help="The Runner's folder there.")] = None,
    fingerprint: Annotated[str | None, typer.Option(help="Accept the host key that has it.")] = None,
    json: Json = False,
) -> None:
    """Put a machine in the catalog, and connect. A URL takes its token from SCIENCEDISCOVERY_RUNNER_TOKEN."""
    given = sent(name=name, proxy_jump=proxy_jump, python=python, data_dir=data_dir, host_key_fingerprint=fingerprint)
    given |= _destination(destination or name)
    keys = {"": key}
    if ssh_config:
        from apps.runners.remote.ssh_config import lookup

        given["ssh_config"] = files.read_text(ssh_config)
        entry = lookup(given["ssh_config"], given["endpoint"]["host"])
        keys = {"": key or _first(entry.identity_files), "jump_": _first(entry.jump_identity_files)}
        if entry.certificate_file and keys[""] and not (key or certificate):
            certificate = Path(entry.certificate_file).expanduser()
    for side, path in keys.items():
        if path:
            given |= _key(side, path)
            if beside := _first([f"{path}-cert.pub"]):
                given[f"{side}certificate"] = files.read_text(beside)
    if certificate:
        given["certificate"] = files.read_text(certificate)
    if password:
        given["password"] = _ask("Password")
    show_machine(call(ops.RegisterRemoteHost, **given))


@group.app.command()
def select(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="With none, no remote machine.")] = None,
    project: ProjectId = None,
    session: Annotated[str | None, typer.Option(help="Instead of a Project: the Session's id.")] = None,
    inherit: Annotated[bool, typer.Option("--inherit", help="Let the Session follow its Project again.")] = False,
    json: Json = False,
) -> None:
    """Choose the remote machines of a Project or a Session. The list replaces the one before."""
    if (project and session) or (inherit and (names or not session)):
        raise Invalid("invalid_arguments", "Give --project or --session. --inherit takes a --session, and no names.")
    if session:
        output.show(
            call(projects.UpdateSession, session=session, remote_runner_host_ids=None if inherit else names or [])
        )
    else:
        output.show(call(projects.UpdateProject, project=project_id(project), remote_runner_host_ids=names or []))


@group.app.command()
def grant(
    name: Name,
    folder: Annotated[str, typer.Argument(help="Its full path on that machine.")],
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Show it no longer.")] = False,
    json: Json = False,
) -> None:
    """Show a folder, read-only, to every Project's work on a machine. The server's own is called `local`."""
    output.show(call(ops.UpdateSharing, runner=name, **{"remove_folder" if withdraw else "add_folder": folder}))


@group.app.command("allow-unsandboxed")
def allow_unsandboxed(
    name: Name,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Allow only staff again.")] = False,
    json: Json = False,
) -> None:
    """Let all users run code on a machine that has no sandbox. They can then do all that its account can."""
    output.show(call(ops.UpdateSharing, runner=name, allow_unsandboxed=not withdraw))


def _destination(text: str) -> dict[str, Any]:
    from apps.runners.remote import hops

    protocol, _, rest = text.rpartition("://")
    try:
        (hop,) = hops.parse(rest.rstrip("/"))
    except ValueError:
        raise Invalid("invalid_arguments", f"Write {text!r} as USER@HOST:PORT, or as http://HOST:PORT.") from None
    if protocol.lower() in ("", "ssh"):
        return sent(username=hop.username or None, endpoint={"host": hop.address, "port": hop.port})
    endpoint = {"protocol": protocol, "host": hop.address, "port": hop.port or {"http": 80, "https": 443}.get(protocol)}
    if not (token := os.environ.get("SCIENCEDISCOVERY_RUNNER_TOKEN") or os.environ.get("SCIENCE_AGENT_RUNNER_TOKEN")):
        raise Invalid(
            "invalid_arguments", "Set SCIENCEDISCOVERY_RUNNER_TOKEN to the token that the Runner was started with."
        )
    return sent(connection_kind="direct", endpoint=endpoint, token=token)


def _first(paths: list[str]) -> Path | None:
    return next((path for path in map(Path, paths) if path.is_file()), None)


def _key(side: str, path: Path) -> dict[str, str]:
    from apps.runners.remote import keys

    text = files.read_text(path)
    try:
        return {f"{side}private_key": keys.unlock(text, None)}
    except Invalid as refusal:
        if refusal.code != "key_locked":
            raise
    return {f"{side}private_key": keys.unlock(text, _ask(f"The passphrase of {path}"))}


def _ask(what: str) -> str:
    return getpass.getpass(f"{what}: ") if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")


@group.shows(ops.GetRemoteHost, ops.ProbeRemoteHost, ops.TrustHostKey)
def show_machine(card: Reply) -> None:
    offered, machine = card["offered_host_key"], card["machine"]
    shown = {
        "Machine": f"{card['name']} ({card['state']})",
        "Problem": card["problem"],
        "Has": machine and f"{machine['cpus']} CPUs, {len(machine['gpus'])} GPUs",
        "No sandbox": machine and machine["sandbox_problem"],
        "Warning": " ".join([*card["warnings"], card["provisioner_problem"]]).strip(),
        "Next": offered and f"sciencediscovery runner trust {card['name']} {offered['fingerprint']}",
    }
    output.show(card, lambda: output.fields(shown))
