"""Commands that work only beside the data directory."""

import dataclasses
from typing import Annotated

import typer

from apps.errors import Unavailable
from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.transport import is_remote


def up(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    socket_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Start a second web process here, for a proxy's websockets.")
    ] = None,
    json: Json = False,
) -> None:
    """Run the server until Ctrl-C. Measurements that are running go on without it."""
    from sciencediscovery.server import address

    def announce(url: str, sign_in_url: str) -> None:
        text = f"ScienceDiscovery is at {url}. Ctrl-C stops it.\nSign in, once: {sign_in_url}"
        output.show({"url": url, "sign_in_url": sign_in_url}, lambda: output.say(text))

    with address.claim(host, web=port, sockets=socket_port) as ports:
        startup.prepare()
        from sciencediscovery.server.up import serve

        serve(host, ports, announce)


def doctor(json: Json = False) -> None:
    """Check each part, and say how to mend it. Exits with 1 when something is broken."""
    require_console()
    from sciencediscovery.server.doctor import examine

    checks = [dataclasses.asdict(check) for check in examine()]
    ok = all(check["status"] != "broken" for check in checks)
    output.show({"ok": ok, "checks": checks}, lambda: output.table(checks, ["part", "status", "detail", "mend"], ""))
    raise typer.Exit(0 if ok else 1)


def reference() -> None:
    """Print every operation's route, MCP tool, command and arguments, as Markdown."""
    from apps.api.reference import markdown

    print(markdown(), end="")


def prepare_console() -> None:
    require_console()
    startup.prepare()


def require_console() -> None:
    if is_remote():
        raise Unavailable(
            "remote_unsupported",
            "SCIENCEDISCOVERY_URL is set, but this command works only beside the server's data directory. "
            "Run it there, or unset the variable.",
        )
