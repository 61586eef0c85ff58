"""Commands that hand a campaign's results on, or check them."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from apps.api.operations import records as ops
from apps.errors import Invalid, NotFound
from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.commands.measuring import manual
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.transport import call, download, is_remote, transport
from sciencediscovery.cli.transport.links import LINK
from sciencediscovery.cli.verdicts import Directory, Id, campaign_id


def verify(
    directory: Annotated[Path, typer.Option(help="A campaign's folder, or a copy of it.")],
    expect: Annotated[str | None, typer.Option(help="The root digest that the final printed.")] = None,
    json: Json = False,
) -> None:
    """Recompute every hash and verdict from the folder alone. Exits with 1 if anything is wrong."""
    if (directory / LINK).exists():
        raise Invalid("invalid_path", "That campaign's folder is on its server. Fetch it with `export --evidence`.")
    startup.load()
    from apps.campaigns.storage.verify import verify

    found = verify(directory, expect)

    def describe() -> None:
        output.say("Verified" if found.verified else "NOT verified", "bold green" if found.verified else "bold red")
        for line in [f"{problem.file} {problem.problem}." for problem in found.problems] or [found.message]:
            output.say(line)
        output.fields({"Files": found.files, "Attempts": found.attempts, "Root digest": found.root_digest})

    output.show(found.plain(), describe)
    raise typer.Exit(0 if found.verified else 1)


def export(
    directory: Directory = None,
    id: Id = None,
    patch: Annotated[bool, typer.Option("--patch", help="The best candidate, for `git apply`.")] = False,
    evidence: Annotated[bool, typer.Option("--evidence", help="The folder as .tar.gz, for `verify`.")] = False,
    file: Annotated[Path | None, typer.Option("--output", help="Where to write it. A patch may go to stdout.")] = None,
    json: Json = False,
) -> None:
    """Take the best candidate, or the evidence, elsewhere."""
    if patch == evidence or (evidence and not file):
        raise Invalid("invalid_arguments", "Give --patch, or else --evidence with --output FILE.")
    campaign = campaign_id(directory, id)
    if json and not file:
        output.show(call(ops.ExportCampaign, campaign=campaign))
        return
    first = next(chunks := download(ops.GetPatch if patch else ops.GetEvidence, campaign=campaign))
    if not first:
        print("The best is still the baseline, so the patch is empty.", file=sys.stderr)
    if file:
        transport().keep_private(campaign, file)
        with file.open("wb") as target:
            target.write(first)
            target.writelines(chunks)
        output.show({"output": str(file.absolute())})
    elif output.wants_json():
        sys.stdout.buffer.writelines([first, *chunks])
    else:
        output.say(b"".join([first, *chunks]).decode(errors="replace"))


def dashboard(
    directory: Annotated[Path, typer.Option("--input", help="A campaign's directory.")],
    file: Annotated[Path, typer.Option("--output", help="The HTML file to write.")],
    json: Json = False,
) -> None:
    """Write a campaign's report as one HTML file that needs no network."""
    html = _report(directory)
    target, records = file.resolve(), directory.resolve()
    if target.is_relative_to(records / "frozen") or (target.is_relative_to(records) and target.suffix != ".html"):
        raise Invalid("invalid_path", "That would damage the campaign's records. Name an .html file outside frozen/.")
    if not is_remote() and (directory / "plan.json").is_file():
        with contextlib.suppress(NotFound):  # a copy of another lab's records
            transport().keep_private(campaign_id(directory), file)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(html, encoding="utf-8")
    output.show({"output": str(file.absolute())})


def _report(directory: Path) -> str:
    if (directory / "manual.json").is_file():
        return manual.report(directory)
    if (directory / LINK).exists():
        return b"".join(download(ops.GetReport, campaign=campaign_id(directory))).decode()
    startup.load() if is_remote() else startup.prepare()
    from apps.campaigns.models import Campaign
    from apps.campaigns.reports import report
    from apps.campaigns.storage import folder

    directory = directory.resolve()
    # A copy of the records, of which this lab knows nothing, is reported on from the folder alone.
    known = Campaign.objects.filter(pk=folder.campaign_id_in(directory), directory=str(directory))
    return report.render(report.data_in(directory, None if is_remote() else known.first()))
