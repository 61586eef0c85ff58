import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.campaigns import config
from apps.campaigns.arguments import (
    MOST_PATCH_CHARACTERS,
    AutoArguments,
    FinalArguments,
    KnowledgeArguments,
    ResumeArguments,
    RoundArguments,
    ScaffoldArguments,
    StartArguments,
)
from apps.errors import Invalid
from sciencediscovery.cli import output
from sciencediscovery.cli.flags import flags_of, spell
from sciencediscovery.cli.knowledge import Limit, Method, show_passages
from sciencediscovery.cli.lab import Progress, Reply, Which, open_lab, server_url
from sciencediscovery.cli.output import Json

app = typer.Typer(help="Optimise code under a frozen protocol.")

Directory = Annotated[Path | None, typer.Option(help="The campaign's directory.")]
Id = Annotated[str | None, typer.Option("--id", help="Instead of the directory: the campaign's id.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return at once; `status --wait` gives the verdict.")]
UsageExport = Annotated[Path | None, typer.Option(help="JSON with input_tokens and output_tokens.")]
RequestId = Annotated[str | None, typer.Option(help="Makes it safe to run this again: the same id does nothing new.")]
VERDICT_STYLES = {"PASS": "bold green", "FAIL": "bold red", "INCONCLUSIVE": "bold yellow"}


@app.command()
def scaffold(directory: Annotated[Path, typer.Argument(help="A new folder.")], json: Json = False) -> None:
    """Write a runnable starter: a small project, its protocol and campaign.toml."""
    arguments = ScaffoldArguments.parse({"directory": str(directory.absolute())})
    output.show(open_lab().scaffold(arguments))


@app.command()
@flags_of(StartArguments, repeating=("include", "env", "input", "cache_dir", "guard"))
def start(
    config_file: Annotated[Path | None, typer.Option("--config", help="The same keys in TOML. Flags win.")] = None,
    json: Json = False,
    **given: Any,
) -> None:
    """Freeze a baseline and a protocol. Nothing is measured yet."""
    flags = {name: value for name, value in given.items() if value not in (None, [])}
    arguments = StartArguments.parse(
        config.laid_over(config_file, flags, at=Path.cwd(), afar=bool(server_url())), spell
    )
    if arguments.directory is None:
        raise Invalid("invalid_arguments", "--directory: required. Name a new folder outside the repo.")
    finish(open_lab().start(arguments))


@app.command()
def check(directory: Directory = None, id: Id = None, no_wait: NoWait = False, json: Json = False) -> None:
    """Try the protocol, using no round: its noise, the time it needs, and whether it runs the candidate."""
    which = which_of(directory, id)
    with waiting(not no_wait) as wait:
        reply = open_lab().check(which, wait)
    finish(reply)


@app.command("round")
def submit_round(
    directory: Directory = None,
    id: Id = None,
    candidate: Annotated[Path | None, typer.Option(help="Where the declared files are. By default, the repo.")] = None,
    patch: Annotated[
        Path | None, typer.Option(help="Instead: a Git diff against the best so far; - for stdin.")
    ] = None,
    hypothesis: Annotated[str, typer.Option(help="What was changed, and why it should help.")] = "",
    usage_export: UsageExport = None,
    request_id: RequestId = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Measure a candidate against the baseline."""
    given = {
        "candidate": candidate and str(candidate.absolute()),
        "patch": patch and _read_patch(patch),
        "hypothesis": hypothesis,
        "usage": usage_export and config.read_usage(usage_export),
        "request_id": request_id,
    }
    which, arguments = which_of(directory, id), RoundArguments.parse(given, spell)
    with waiting(not no_wait) as wait:
        reply = open_lab().round(which, arguments, wait)
    finish(reply)


@app.command()
def status(
    directory: Directory = None,
    id: Id = None,
    wait: Annotated[bool, typer.Option("--wait", help="See a pending attempt through to its verdict.")] = False,
    json: Json = False,
) -> None:
    """Where a campaign stands, and what to do next."""
    which = which_of(directory, id)
    with waiting(wait) as progress:
        reply = open_lab().status(which, progress)
    finish(reply)


@app.command()
def final(
    directory: Directory = None,
    id: Id = None,
    reason: Annotated[str, typer.Option(help="Why the search ends. Required unless the round mode is exact.")] = "",
    usage_export: UsageExport = None,
    request_id: RequestId = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Measure the best candidate afresh, once. Only this verdict is a claim."""
    given = {"reason": reason, "usage": usage_export and config.read_usage(usage_export), "request_id": request_id}
    which, arguments = which_of(directory, id), FinalArguments.parse(given, spell)
    with waiting(not no_wait) as wait:
        reply = open_lab().final(which, arguments, wait)
    finish(reply)


@app.command()
def recover(directory: Directory = None, id: Id = None, json: Json = False) -> None:
    """Settle an interrupted attempt from the records that exist. Launches nothing."""
    which = which_of(directory, id)
    finish(open_lab().recover(which))


@app.command()
def resume(
    reason: Annotated[str, typer.Option(help="What was wrong, and what was done about it.")],
    directory: Directory = None,
    id: Id = None,
    confirm_cleanup: Annotated[
        bool, typer.Option("--confirm-cleanup", help="You have checked that nothing of a lost attempt still runs.")
    ] = False,
    json: Json = False,
) -> None:
    """Unblock a campaign after an inconclusive attempt."""
    which = which_of(directory, id)
    arguments = ResumeArguments.parse({"reason": reason, "confirm_cleanup": confirm_cleanup}, spell)
    finish(open_lab().resume(which, arguments))


@app.command()
def knowledge(
    query: Annotated[str, typer.Option(help="A question, or some words.")],
    context_bytes: Annotated[int, typer.Option(help="The most bytes of text. A passage has up to 1,200.")],
    directory: Directory = None,
    id: Id = None,
    limit: Limit = 5,
    relevance_method: Method = "hybrid",
    json: Json = False,
) -> None:
    """Passages of the Project's library. They are recorded with the next round."""
    given = {"query": query, "context_bytes": context_bytes, "limit": limit, "relevance_method": relevance_method}
    which, arguments = which_of(directory, id), KnowledgeArguments.parse(given, spell)
    show_passages(open_lab().knowledge(which, arguments))


@app.command()
def auto(
    agent: Annotated[str, typer.Option(help="The name of one of the Project's agent profiles.")],
    directory: Directory = None,
    id: Id = None,
    instructions: Annotated[str, typer.Option(help="Anything more that the agent should know.")] = "",
    request_id: RequestId = None,
    json: Json = False,
) -> None:
    """Give the campaign to one of the server's agents, which takes it to the final. `wait` follows its Task."""
    given = {"agent": agent, "instructions": instructions, "request_id": request_id}
    which, arguments, lab = which_of(directory, id), AutoArguments.parse(given, spell), open_lab()
    reply = lab.auto(which, arguments)
    if not lab.is_up():
        print("No server is running, so its Task waits for `sciencediscovery up`.", file=sys.stderr)
    finish(reply)


@app.command("list")
def list_campaigns(
    session: Annotated[str | None, typer.Option(help="Only those of this Session.")] = None,
    state: Annotated[str | None, typer.Option(metavar="active|blocked|completed")] = None,
    json: Json = False,
) -> None:
    """The campaigns, newest first."""
    if state not in (None, "active", "blocked", "completed"):
        raise Invalid("invalid_arguments", "--state: use active, blocked or completed.")
    reply = open_lab().campaigns(session, state)
    columns = ["id", "name", "state", "completed_rounds", "final_verdict", "directory"]
    output.show(reply, lambda: output.table(reply["campaigns"], columns, "None yet. Try `campaign scaffold DIR`."))


def _read_patch(path: Path) -> str:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        content = file.read(MOST_PATCH_CHARACTERS + 1)
    if len(content) > MOST_PATCH_CHARACTERS:
        raise Invalid("invalid_file", f"{path} is larger than 8 MiB. Send the candidate as a folder.")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise Invalid("invalid_file", f"{path} is not UTF-8 text. Write it with `git diff --output=FILE`.") from None


def which_of(directory: Path | None, campaign_id: str | None) -> Which:
    if (directory is None) == (campaign_id is None):
        raise Invalid("invalid_arguments", "Name the campaign with --directory, or else with --id.")
    return Which(directory, campaign_id)


@contextlib.contextmanager
def waiting(
    wanted: bool, way_back: str = "`campaign status --wait` takes a pending attempt up again."
) -> Iterator[Progress | None]:
    try:
        with output.progress() if wanted else contextlib.nullcontext() as progress:
            yield progress
    except KeyboardInterrupt:
        print(f"Stopped waiting. {way_back}", file=sys.stderr)
        raise


def finish(reply: Reply) -> None:
    output.show(reply, lambda: _describe(reply))
    if reply["state"] == "blocked":
        raise typer.Exit(2)


def show_verdict(sent: Reply) -> None:
    from apps.campaigns.rules.records import Assessment  # only a terminal needs it

    assessment = Assessment.model_validate(sent)
    output.say(f"{assessment.verdict} ({assessment.reason})", VERDICT_STYLES[assessment.verdict])
    output.say(assessment.message)
    if assessment.metrics:
        rows = [
            {
                "metric": row.key,
                **{part: getattr(row, f"{part}_shown") for part in ("baseline", "candidate", "change", "interval")},
                "guard": row.guard and f"{row.guard} {row.guard_state}",
            }
            for row in assessment.metrics
        ]
        output.say("")
        output.table(rows, list(rows[0])[: None if any(row["guard"] for row in rows) else -1], "")
        output.say("")
    if assessment.pairing:
        output.say(f"Pairs were {assessment.pairing.mode}. {assessment.pairing.reason}")


def _describe(reply: Reply) -> None:
    warnings = reply["warnings"]
    if assessment := reply["assessment"]:
        show_verdict(assessment)
        if (selection := reply["selection"]) and assessment["verdict"] == "PASS":
            output.say(selection["message"])
        warnings = [*assessment["warnings"], *warnings]
    for warning in dict.fromkeys(warnings):
        output.say(f"Warning: {warning}", "yellow")
    for final in reply["earlier_finals"]:
        output.say(f"An earlier final of the same candidate: {final['verdict']} ({final['reason']}), {final['url']}")
    best = reply["best"]
    output.say("")
    output.fields(
        {
            "Campaign": f"{reply['name']} ({reply['state']})",
            "Blocked": reply["blocked_reason"],
            "Pending": reply["pending"] and reply["pending"]["progress"],
            "Work in": None if reply["completed_rounds"] else reply["repo"],
            "Rounds": f"{reply['completed_rounds']} of {reply['round_limit']}",
            "Time left": f"{reply['remaining_seconds'] / 60:.0f} min",
            "Best": f"round {best['round']}, in {best['path']}" if best["round"] else "the baseline",
            "Autopilot": reply["pilot_task_id"],
            "Root digest": reply["root_digest"],
            "Page": reply["url"],
            "Next": reply["message"],
        }
    )
