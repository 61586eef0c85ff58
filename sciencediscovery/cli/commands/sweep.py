import json
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.operations import sweeps as ops
from apps.errors import Invalid
from apps.experiments.rules.parameters import as_text
from sciencediscovery.cli import output
from sciencediscovery.cli.commands.experiment import as_submitted
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call, transport

SpaceFlags = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUES", help="Such as lr=log:1e-5:1e-1, drop=float:0:0.5, n=int:1:8 or opt=adam,sgd."),
]
SpaceFile = Annotated[Path | None, typer.Option(help="The space as a JSON or TOML file, with a key for each name.")]

group = Group("sweep", ops)


@group.command(ops.StartSweep, without=["space", "required_for_task"])
def start(space: SpaceFlags = None, space_file: SpaceFile = None, **given: Any) -> None:
    """Put the command after `--`. Beside the server, it runs in the current folder by default."""
    if bool(space) == bool(space_file):
        raise Invalid("invalid_arguments", "Give either --space for each parameter, or --space-file.")
    reply = call(ops.StartSweep, space=_read_space(space_file) if space_file else space, **as_submitted(given))
    _show_with_news(reply)


@group.command(ops.CancelSweep)
def cancel(**given: Any) -> None:
    _show_with_news(call(ops.CancelSweep, **given))


@group.command(ops.ListSweeps)
def list_sweeps(**given: Any) -> None:
    reply = call(ops.ListSweeps, max_rows=50, **given)
    rows = [
        row | {"trials": f"{sum(row['counts'].values())} of {row['trial_count']}", "best": _number(row["best"])}
        for row in reply["sweeps"]
    ]
    columns = ["id", "group", "status", "trials", "metric", "best"]
    output.show(reply, lambda: output.table(rows, columns, "There are none."))


@group.shows(ops.GetSweep)
@output.on_terminal
def show_sweep(reply: Reply) -> None:
    best, metric = reply["best"], f"metrics.{reply['metric']}"
    counts = ", ".join(f"{count} {status}" for status, count in reply["counts"].items()) or "none begun"
    output.fields(
        {
            "Sweep": f"{reply['group']} ({reply['id']})",
            "Status": reply["status"],
            "Why": reply["reason"],
            "Problem": reply["trouble"],
            "Trials": f"{counts}, of {reply['trial_count']}",
            "Best": best and f"{best['name']} ({best['experiment_id']}), with {reply['metric']} {_number(best)}",
            "Page": reply["url"],
        }
    )
    params = {f"params.{name}": name for name in reply["space"]}
    rows = [
        trial | {metric: _number(trial)} | {key: as_text(trial["params"][name]) for key, name in params.items()}
        for trial in reply["trials"]
    ]
    output.table(rows, ["name", "status", metric, "step", *params], "")
    for trial in rows:
        if trial["status"] == "failed":
            output.say(f"{trial['name']}: {trial['problem']}", "dim")


def _show_with_news(reply: Reply) -> None:
    """With no server, asking again does a worker's part at once."""
    if not transport().has_server():
        reply = call(ops.GetSweep, sweep=reply["id"])
        if not reply["ended_at"]:
            output.note(f"No server is running, so it goes on only while `sciencediscovery wait {reply['id']}` does.")
    show_sweep(reply)


def _number(trial: Reply | None) -> str:
    return "" if not trial or trial["value"] is None else f"{trial['value']:.6g}"


def _read_space(path: Path) -> Any:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("json", "toml"):
        raise Invalid("invalid_arguments", f"--space-file: the name of {path} must end in .json or .toml.")
    try:
        if kind == "toml":
            return tomllib.loads(path.read_text("utf-8-sig"))
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise Invalid("invalid_arguments", f"--space-file: {path}: {error.strerror}.") from None
    except UnicodeError:
        raise Invalid("invalid_arguments", f"--space-file: save {path} as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise Invalid("invalid_arguments", f"--space-file: {path} is not valid {kind.upper()}: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"it has the key {repeated[0]!r} twice")
    return dict(pairs)
