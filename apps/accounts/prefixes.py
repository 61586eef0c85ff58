"""How each kind of token starts. This needs no Django, so the CLI on a laptop can tell them apart too."""

PERSONAL_PREFIX = "sd_"
AGENT_PREFIX = "sda_"
