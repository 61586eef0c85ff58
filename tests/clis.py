"""The tests' own copies of the four agent CLIs, and how each is pointed at a scripted model."""

import fcntl
import json
import platform
import subprocess
import sys
from pathlib import Path

from tests.programs import need

FOLDER = Path(__file__).resolve().parents[1] / ".agent-clis"
PIP = ["deepseek-harness-sdk==0.2.1rc2"]
_CPU = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
# The packages that hold the programs. Their launchers would bring a second build of OpenCode.
NPM = [
    f"@anthropic-ai/claude-code-linux-{_CPU}@2.1.358",
    f"@openai/codex-linux-{_CPU}@npm:@openai/codex@0.177.3-linux-{_CPU}",
    f"opencode-linux-{_CPU}@1.19.5",
]
UV = [sys.executable, "-m", "uv", "--quiet"]
PROGRAMS = {
    "claude": FOLDER / f"node_modules/@anthropic-ai/claude-code-linux-{_CPU}/claude",
    "codex": FOLDER
    / f"node_modules/@openai/codex-linux-{_CPU}/vendor/{platform.machine()}-unknown-linux-musl/bin/codex",
    "dsh": FOLDER / "dsh/bin/dsh",
    "opencode": FOLDER / f"node_modules/opencode-linux-{_CPU}/bin/opencode",
}
CODEX = """
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def install():
    need("npm"), need("redis-server")
    FOLDER.mkdir(exist_ok=True)
    stamp, wanted = FOLDER / "installed", json.dumps([NPM, PIP, str(FOLDER)])
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            for command in (
                ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", FOLDER, *NPM],
                [*UV, "venv", "--clear", "--python", sys.executable, FOLDER / "dsh"],
                [*UV, "pip", "install", "--compile-bytecode", "--python", FOLDER / "dsh", *PIP],
            ):
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            stamp.write_text(wanted)


def settings(name, url):
    """The variables and the config of a harness whose model is at this address. The keys are made up."""
    if name == "claude":
        quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up", "ENABLE_TOOL_SEARCH": "false", **quiet}, ""
    if name == "codex":
        return {"SCRIPTED_KEY": "made-up"}, CODEX.format(url=url)
    if name == "dsh":
        quiet = {"DSH_TELEMETRY_MODE": "DISABLED", "DSH_TELEMETRY_DISABLED": "1"}
        return {"DEEPSEEK_BASE_URL": url, "DEEPSEEK_API_KEY": "made-up", **quiet}, ""
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "made-up"},
        "models": {"m": {"tool_call": True}, "chosen": {"tool_call": True}},
    }
    config = {
        "model": "scripted/m",
        "share": "disabled",
        "enabled_providers": ["scripted"],
        "provider": {"scripted": provider},
    }
    quiet = {f"OPENCODE_DISABLE_{part}": "1" for part in ("MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")}
    return {"npm_config_offline": "true", **quiet}, json.dumps(config)
