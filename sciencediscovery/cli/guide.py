from pathlib import Path
from typing import Annotated

import typer

from apps.campaigns import guide as entry_guide
from sciencediscovery.cli import output
from sciencediscovery.cli.output import Json


def guide(
    install: Annotated[Path | None, typer.Option(help="An agent's folder of Skills, such as .claude/skills.")] = None,
    json: Json = False,
) -> None:
    """Print the guide that teaches an agent to optimise with campaigns, or install it as a Skill."""
    text = entry_guide.text()
    if install:
        target = install / entry_guide.NAME / "SKILL.md"
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")
        output.show({"installed": str(target.absolute())})
    else:
        output.show({"name": entry_guide.NAME, "text": text}, lambda: output.say(text))
