from apps.agents.harnesses.acp import Acp
from apps.agents.harnesses.claude import Claude
from apps.agents.harnesses.codex import Codex
from apps.agents.harnesses.dsh import Dsh
from apps.agents.harnesses.interface import Driver
from apps.agents.harnesses.opencode import OpenCode

DRIVERS: dict[str, type[Driver]] = {"claude": Claude, "codex": Codex, "dsh": Dsh, "opencode": OpenCode, "acp": Acp}
