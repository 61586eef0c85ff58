"""Commands that hand a campaign's results on, or check them."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from apps.api.operations import campaigns as acting
from apps.api.operations import records as ops
from apps.errors import Invalid, NotFound
from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.commands.measuring import manual
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.transport import Reply, call, download, is_remote, links, transport
from sciencediscovery.cli.transport.links import LINK
from sciencediscovery.cli.verdicts import Directory, Id, campaign_id


def verify(
    directory: Annotated[
        Path | None, typer.Option(help="A campaign's folder, or a copy. By default, this repo's.")
    ] = None,
    expect: Annotated[str | None, typer.Option(help="The root digest that the final printed.")] = None,
    json: Json = False,
) -> None:
    """Recompute every hash and verdict from the folder alone. Exits with 1 if anything is wrong."""
    if directory is None and not is_remote():
        directory = Path(call(ops.GetCampaign, campaign=campaign_id())["directory"])
    if directory is None or (directory / LINK).exists():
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
    branch: Annotated[
        str | None, typer.Option(help="Commit the code to a new branch, on the baseline's commit.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="The text for a pull request.")] = False,
    patch: Annotated[bool, typer.Option("--patch", help="The code as a diff, for `git apply`.")] = False,
    evidence: Annotated[bool, typer.Option("--evidence", help="The folder as .tar.gz, for `verify`.")] = False,
    number: Annotated[int | None, typer.Option("--round", min=0, help="Another round than the best: unproved.")] = None,
    against: Annotated[int, typer.Option(min=0, help="With --patch: the round that it applies to.")] = 0,
    file: Annotated[Path | None, typer.Option("--output", help="Where to write it, in place of stdout.")] = None,
    json: Json = False,
) -> None:
    """Take the proved code back to Git, or the evidence elsewhere."""
    if sum([bool(branch or markdown), patch, evidence]) != 1 or (evidence and not file):
        raise Invalid(
            "invalid_arguments", "Give --branch NAME, --markdown, --patch, or else --evidence with --output FILE."
        )
    campaign = campaign_id(directory, id)
    if evidence:
        return _save(campaign, download(ops.GetEvidence, campaign=campaign), file)
    proposal = propose(campaign, directory, number, branch)
    for warning in proposal["warnings"]:
        output.note(f"Warning: {warning}")
    if patch and json and not file:
        output.show(call(ops.ExportCampaign, campaign=campaign, round=number, against=against))
    elif patch:
        content = b"".join(download(ops.GetPatch, campaign=campaign, round=number, against=against))
        if not content:
            output.note(
                "The two are the same, so the patch is empty."
                if proposal["round"]
                else "The best is still the baseline, so the patch is empty."
            )
        elif not against:
            output.note("This applies to the baseline. In a repo that was edited since, use --branch NAME instead.")
        _save(campaign, [content], file)
    elif markdown and (file or not json):
        _save(campaign, [proposal["markdown"].encode()], file)
    else:
        output.show(
            proposal, lambda: output.fields({"Branch": proposal.get("branch"), "Commit": proposal.get("commit")})
        )
    return None


def propose(campaign: str, directory: Path | None, number: int | None, branch: str | None) -> Reply:
    """The proposal, with its branch if one is named. That is made wherever the repo is."""
    if branch and not is_remote():
        return call(acting.CreateBranch, campaign=campaign, round=number, branch=branch)
    shipment = call(acting.GetProposal, campaign=campaign, round=number, commits=bool(branch))
    proposal = {name: shipment[name] for name in ("round", "proved", "markdown", "warnings")}
    if shipment["hashes"] is None:
        return call(acting.CreateBranch, campaign=campaign, round=number, branch=branch) if branch else proposal
    from sciencediscovery.cli.transport import laptop

    if repo := links.repo_of(campaign, directory) if is_remote() else None:
        proposal["warnings"] += laptop.compare_work_tree(campaign, repo, shipment)
    return proposal | ({"branch": branch, "commit": laptop.create_branch(repo, shipment, branch)} if branch else {})


def _save(campaign: str, chunks: Iterable[bytes], file: Path | None) -> None:
    if file is None:
        return output.text(b"".join(chunks))
    transport().keep_private(campaign, file)
    with file.open("wb") as target:
        target.writelines(chunks)
    return output.show({"output": str(file.absolute())})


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
