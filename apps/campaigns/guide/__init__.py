"""The entry guide for agents. Its folder is a Skill."""

from pathlib import Path

NAME = "sciencediscovery-optimise"


def text() -> str:
    return Path(__file__).with_name("SKILL.md").read_text(encoding="utf-8")
