from pathlib import Path
from typing import Annotated, Any

import typer

from apps.benchmarks.arguments import PackRunArguments, SessionArguments, ShowArguments
from apps.campaigns import config
from apps.errors import Invalid
from sciencediscovery.cli import campaign, dispatch, output, run
from sciencediscovery.cli.flags import flags_of, sent, spell
from sciencediscovery.cli.lab import Reply, open_packs, server_url
from sciencediscovery.cli.output import Json

app = typer.Typer(help="Task packs: ready-made optimisation tasks.")
session = typer.Typer(help="A pack's campaign. After `start`, these are the campaign's own commands.")
app.add_typer(session, name="session")

Pack = Annotated[str | None, typer.Argument(metavar="TASK", help="The pack's id.", show_default=False)]
Task = Annotated[str | None, typer.Option(help="The same, as a flag.")]
Folder = Annotated[Path, typer.Argument(help="On the server: a pack, or a folder of packs.")]


@app.command("list")
def list_packs(json: Json = False) -> None:
    """The packs, and any that are broken."""
    _show_catalogue(open_packs().catalogue())


@app.command()
@flags_of(ShowArguments)
def show(pack: Pack = None, task: Task = None, json: Json = False, **given: Any) -> None:
    """A pack's task, and any hardware or library that the Runner lacks for it."""
    arguments = ShowArguments.parse(_flags(pack, task, given), spell)
    reply = open_packs().show(arguments)

    def describe() -> None:
        output.say(reply["task"])
        shown = {"Pack": f"{reply['id']} {reply['version']}", "Files": reply["candidate_files"]}
        output.fields(shown | {"Rounds": reply["rounds"], "Ready": "yes" if reply["ready"] else "no"})
        for lack in reply["missing"]:
            output.say(lack, "yellow")

    output.show(reply, describe)


@app.command("run")
@flags_of(PackRunArguments, repeating=("guard",))
def run_once(pack: Pack = None, task: Task = None, json: Json = False, **given: Any) -> None:
    """Measure one candidate once, with no campaign. Exits with 0 for PASS, 1 for FAIL, and otherwise 2."""
    arguments = PackRunArguments.parse(_flags(pack, task, given), spell)
    with campaign.waiting(True, run.WAY_BACK) as wait:
        reply = open_packs().run_pack(arguments, wait)
    run.finish(reply)


@session.command()
@flags_of(SessionArguments, repeating=("guard",))
def start(pack: Pack = None, task: Task = None, json: Json = False, **given: Any) -> None:
    """Freeze a pack into a campaign, and copy its baseline to a folder to work in: by default, DIRECTORY-candidate."""
    job = given["job"] and dispatch.job_id(given["job"])
    arguments = SessionArguments.parse(_flags(pack, task, given | {"job": job}), spell)
    if arguments.directory is None:
        raise Invalid("invalid_arguments", "--directory: required. Name a new folder for the campaign's records.")
    campaign.finish(open_packs().start_pack(arguments))


for name in ("knowledge", "check", "status", "final", "recover", "resume"):
    session.command()(getattr(campaign, name))
session.command("round")(campaign.submit_round)


@app.command()
def register(folder: Folder, json: Json = False) -> None:
    """Offer the lab's own packs. For staff."""
    _show_catalogue(open_packs().change_folders(str(folder.absolute()), remove=False))


@app.command()
def unregister(folder: Folder, json: Json = False) -> None:
    """Stop offering them. Campaigns that have started go on."""
    _show_catalogue(open_packs().change_folders(str(folder.absolute()), remove=True))


def _flags(pack: str | None, task: str | None, given: dict[str, Any]) -> dict[str, Any]:
    if bool(pack) == bool(task):
        raise Invalid("invalid_arguments", "Name one pack. `sciencediscovery benchmarks list` shows their ids.")
    named = {name: value for name, value in given.items() if value not in (None, [])}
    flags = config.laid_over(None, named | {"pack": pack or task}, at=Path.cwd(), afar=bool(server_url()))
    return flags | sent(candidate=flags.get("candidate") and str(Path(flags["candidate"]).expanduser().absolute()))


def _show_catalogue(reply: Reply) -> None:
    def describe() -> None:
        output.table(reply["packs"], ["id", "version", "summary"], "There are none.")
        for refused in reply["refused"]:
            output.say(refused["error"], "yellow")

    output.show(reply, describe)
