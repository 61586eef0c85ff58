import signal
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.commands.server import prepare_console, require_console
from sciencediscovery.cli.output import Json


def backup(
    file: Annotated[Path, typer.Argument(help="A new .tar.gz. It holds the secret key.")], json: Json = False
) -> None:
    """Save the database, the secret key and the data directory. The server may be running."""
    require_console()
    _unwind_on_sigterm()
    with startup.database():
        from sciencediscovery.upkeep.backup import backup

        output.show(backup(file).plain())


def restore(file: Annotated[Path, typer.Argument(help="Made by `backup`.")], json: Json = False) -> None:
    """Make a lab from a backup, in an empty data directory and an empty database."""
    require_console()
    _unwind_on_sigterm()
    from sciencediscovery.upkeep.restore import restore

    output.show(restore(file).plain())


def clean(
    older_than_days: Annotated[
        int, typer.Option(min=1, max=36500, help="Nothing newer is removed, but for expired logs.")
    ] = 30,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    json: Json = False,
) -> None:
    """Remove evidence that nothing cites, expired logs and old working copies. The server may be running."""
    prepare_console()
    from rich.filesize import decimal

    from sciencediscovery.upkeep.clean import clean

    report = clean(timedelta(days=older_than_days), dry_run=dry_run)

    def for_people() -> None:
        rows = [{"kind": one.kind, "name": one.name, "size": decimal(one.bytes)} for one in report.removed]
        output.table(rows, ["kind", "name", "size"], "There is nothing to remove.")
        for kept in report.kept:
            output.say(f"Kept {kept.name}: {kept.reason}")
        if rows:
            output.say(f"{'That would free' if dry_run else 'That freed'} {decimal(report.bytes)}.")

    output.show(report.plain(), for_people)


def _unwind_on_sigterm() -> None:
    """So that a timer's time limit leaves no draft behind."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
