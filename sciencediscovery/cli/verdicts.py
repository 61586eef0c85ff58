"""What the commands that measure share: naming a campaign, waiting for a verdict, and printing it."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from apps.api.operations import campaigns as ops
from apps.api.operations.records import GetCampaign
from apps.errors import Invalid
from sciencediscovery.cli import output
from sciencediscovery.cli.transport import Progress, Reply, call, download, transport

Directory = Annotated[Path | None, typer.Option(help="The campaign's directory. By default, this repo's newest.")]
Id = Annotated[str | None, typer.Option("--id", help="Instead of the directory: the campaign's id.")]
NO_LOSS = ("gain_not_established", "metric_not_corroborated")
STYLES = {"PASS": "bold green", "FAIL": "bold red", "INCONCLUSIVE": "bold yellow"}


def campaign_id(directory: Directory = None, id: Id = None) -> str:
    if directory and id:
        raise Invalid("invalid_arguments", "Name the campaign with --directory or with --id, and not both.")
    if found := transport().campaign_in(directory) if directory else id or transport().campaign_of_repo(Path.cwd()):
        return found
    message = "This folder is in no campaign's repo. Name the campaign with --directory or --id, or start one with"
    raise Invalid("invalid_arguments", f"{message} `sciencediscovery optimize`.")


def follow_attempt(reply: Reply, *, wait: bool) -> None:
    """Print a campaign's status, with `wait` once the attempt in it has its verdict."""
    if wait:
        reply = verdict_of(reply)
    elif _is_pending(reply):
        transport().drive(reply["attempt_id"], None)
        reply = call(GetCampaign, campaign=reply["id"], attempt_id=reply["attempt_id"])
    show_campaign(reply)


def verdict_of(reply: Reply) -> Reply:
    """The status once the attempt in it has its verdict."""
    if _is_pending(reply):
        with _waiting("`campaign status --wait` takes a pending attempt up again.") as progress:
            transport().drive(reply["attempt_id"], progress)
            while _is_pending(reply):
                progress(reply["pending"]["progress"])
                reply = call(GetCampaign, campaign=reply["id"], attempt_id=reply["attempt_id"], wait_seconds=3)
    return reply


def _is_pending(reply: Reply) -> bool:
    return bool(reply["pending"] and reply["pending"]["attempt_id"] == reply["attempt_id"])


def follow_run(run: Reply, *, needs_gain: bool = True, as_markdown: bool = False) -> None:
    """Print a single comparison's verdict, and exit with 0 for PASS, 1 for FAIL, and otherwise 2.

    Without `needs_gain`, a FAIL that found only no gain exits with 0.
    """
    if not run["verdict"]:
        with _waiting(f"`run --id {run['id']}` takes it up again.") as progress:
            transport().drive(run["attempt_id"], progress)
            while not run["verdict"]:
                progress(run["progress"])
                run = call(ops.GetRun, run=run["id"], wait_seconds=3)

    def describe() -> None:
        _print_verdict(run["assessment"])
        for warning in run["assessment"]["warnings"]:
            output.say(f"Warning: {warning}", "yellow")
        output.fields({"Id": run["id"], "Evidence": run["directory"], "Page": run["url"]})

    if as_markdown:
        output.text(b"".join(download(ops.GetMarkdown, campaign=run["id"])))
    else:
        output.show(run, describe)
    found = run["assessment"]
    # A fixed number of repetitions establishes nothing, so there the medians decide.
    by_medians = not (found["interval_pct"] or found["interval"]) and (found["improvement_pct"] or found["improvement"])
    if not needs_gain and found["reason"] in NO_LOSS and (by_medians or 0) >= 0:
        raise typer.Exit(0)
    raise typer.Exit({"PASS": 0, "FAIL": 1}.get(run["verdict"], 2))


def show_campaign(reply: Reply) -> None:
    output.show(reply, lambda: _print_campaign(reply))
    if reply["state"] == "blocked":
        raise typer.Exit(2)


@contextlib.contextmanager
def _waiting(way_back: str) -> Iterator[Progress]:
    try:
        with output.progress() as progress:
            yield progress
    except KeyboardInterrupt:
        print(f"Stopped waiting. {way_back}", file=sys.stderr)
        raise


def _print_verdict(sent: Reply) -> None:
    from apps.campaigns.rules.records import Assessment  # only a terminal needs it

    assessment = Assessment.model_validate(sent)
    output.say(f"{assessment.verdict} ({assessment.reason})", STYLES[assessment.verdict])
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
    if assessment.diagnostics:
        output.say(f"Diagnostics: {assessment.diagnostics}")
    if assessment.pairing:
        output.say(f"Pairs were {assessment.pairing.mode}. {assessment.pairing.reason}")


def _print_profile(profile: Reply) -> None:
    functions = [row | {"self": f"{row['self_pct']}%", "total": f"{row['total_pct']}%"} for row in profile["functions"]]
    lines = [row | {"self": f"{row['self_pct']}%", "line": f"{row['file']}:{row['line']}"} for row in profile["lines"]]
    output.say("")
    output.table(functions, ["self", "total", "function", "file"], "")
    output.say("")
    output.table(lines, ["self", "line", "function"], "No line is known. Build with -g to have them.")


def _print_campaign(reply: Reply) -> None:
    warnings = reply["warnings"]
    if assessment := reply["assessment"]:
        _print_verdict(assessment)
        if (selection := reply["selection"]) and assessment["verdict"] == "PASS":
            output.say(selection["message"])
        if reply["profile"]:
            _print_profile(reply["profile"])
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
            "Baseline": reply["commit"]
            and reply["commit"][:12] + (", with uncommitted changes" if reply["dirty"] else ""),
            "Fixed": None if reply["completed_rounds"] else reply["fixed"],
            "Rounds": f"{reply['completed_rounds']} of {reply['round_limit']}",
            "Pending rounds": reply["pending_rounds"],
            "Time left": f"{reply['remaining_seconds'] / 60:.0f} min",
            "Best": f"round {best['round']}, in {best['path']}" if best["round"] else "the baseline",
            "Autopilot": reply["pilot_task_ids"],
            "Branch": reply.get("branch"),
            "Root digest": reply["root_digest"],
            "Page": reply["url"],
            "Next": reply["message"],
        }
    )
