import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.declare import as_flag
from apps.api.operations import campaigns as ops
from apps.api.operations import records as reading
from apps.campaigns.arguments import MAX_PATCH_CHARACTERS
from apps.campaigns.setup import config, starter
from apps.errors import Invalid
from sciencediscovery import home
from sciencediscovery.cli import output, verdicts
from sciencediscovery.cli.commands.measuring import manual, records
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import call, is_remote, sent, transport
from sciencediscovery.cli.verdicts import Directory, campaign_id, follow_attempt

NoWait = Annotated[bool, typer.Option("--no-wait", help="Return at once; `status --wait` gives the verdict.")]
UsageExport = Annotated[Path | None, typer.Option(help="JSON with input_tokens and output_tokens.")]

group = Group("campaign", ops, reading, campaign=campaign_id)
group.table(reading.ListCampaigns, "id name state completed_rounds final_verdict directory", "Try `campaign scaffold`.")
group.table(reading.ListHistory, "round parent verdict reason gain hypothesis", "No round has been submitted.")
group.shows(ops.ResumeCampaign)(verdicts.show_campaign)
group.shows(ops.DeliverKnowledge)(output.passages)
for command in (records.export, records.verify, manual.init, manual.record, manual.decide):
    group.app.command()(command)


@group.command(ops.ScaffoldCampaign, without=["session"])
def scaffold(directory: Annotated[Path, typer.Argument(help="A new folder, on this computer.")]) -> None:
    output.show(starter.write(home.BUNDLED, directory.resolve()).plain())


@group.command(ops.StartCampaign, without=["config"])
def start(
    file: Annotated[Path | None, typer.Option("--config", help="The same keys in TOML. Flags win.")] = None,
    **given: Any,
) -> None:
    arguments = ops.StartCampaign.parse(config.laid_over(file, given, at=Path.cwd(), afar=is_remote()), as_flag)
    if arguments.directory is None:
        raise Invalid("invalid_arguments", "--directory: required. Name a new folder outside the repo.")
    if is_remote():
        from sciencediscovery.cli.transport import laptop

        verdicts.show_campaign(laptop.start_campaign(arguments))
    else:
        verdicts.show_campaign(call(ops.StartCampaign, **arguments.model_dump(exclude_defaults=True)))


@group.command(ops.CheckCampaign)
def check(no_wait: NoWait = False, **given: Any) -> None:
    follow_attempt(call(ops.CheckCampaign, **given), wait=not no_wait)


@group.command(ops.SubmitRound, without=["files"])
def submit_round(
    directory: Directory = None,
    candidate: Annotated[Path | None, typer.Option(help="Where the declared files are. By default, the repo.")] = None,
    patch: Annotated[Path | None, typer.Option(help="Instead: a Git diff against the parent; - is stdin.")] = None,
    usage_export: UsageExport = None,
    no_wait: NoWait = False,
    **given: Any,
) -> None:
    given |= sent(
        candidate=candidate and str(candidate.absolute()),
        patch=patch and _read_patch(patch),
        usage=usage_export and config.read_usage(usage_export),
    )
    if is_remote():
        from sciencediscovery.cli.transport import laptop

        reply = laptop.submit_round(given.pop("campaign"), directory, ops.SubmitRound.parse(given, as_flag))
    else:
        reply = call(ops.SubmitRound, **given)
    follow_attempt(reply, wait=not no_wait)


@group.command(ops.ProfileCampaign)
def profile(no_wait: NoWait = False, **given: Any) -> None:
    follow_attempt(call(ops.ProfileCampaign, **given), wait=not no_wait)


@group.command(ops.SubmitFinal)
def final(usage_export: UsageExport = None, no_wait: NoWait = False, **given: Any) -> None:
    usage = usage_export and config.read_usage(usage_export)
    follow_attempt(call(ops.SubmitFinal, usage=usage, **given), wait=not no_wait)


@group.command(reading.GetCampaign)
def status(
    wait: Annotated[bool, typer.Option("--wait", help="See what is pending through to its verdict.")] = False,
    **given: Any,
) -> None:
    reply = call(reading.GetCampaign, **given)
    while wait and (reply := verdicts.verdict_of(reply))["pending"] and "attempt_id" not in given:
        reply = call(reading.GetCampaign, **given)
    verdicts.show_campaign(reply)


@group.command(ops.RecoverCampaign)
def recover(**given: Any) -> None:
    # A block of steps outlives whoever started it, and its records are worth the wait.
    while (reply := call(ops.RecoverCampaign, **given))["next_action"] == "recover":
        time.sleep(0.5)
    verdicts.show_campaign(reply)


@group.command(ops.EngageAutopilot)
def auto(**given: Any) -> None:
    """`wait` follows those Tasks."""
    reply = call(ops.EngageAutopilot, **given)
    if not transport().has_server():
        print("No server is running, so its Task waits for `sciencediscovery up`.", file=sys.stderr)
    verdicts.show_campaign(reply)


def _read_patch(path: Path) -> str:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        content = file.read(MAX_PATCH_CHARACTERS + 1)
    if len(content) > MAX_PATCH_CHARACTERS:
        raise Invalid("invalid_file", f"{path} is larger than 8 MiB. Send the candidate as a folder.")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise Invalid("invalid_file", f"{path} is not UTF-8 text. Write it with `git diff --output=FILE`.") from None
