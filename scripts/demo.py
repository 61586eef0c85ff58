"""The demo: a server on a data directory of its own, a campaign through the CLI, and a study over MCP."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from demo_study import study

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE, DEMO = ROOT / "examples" / "lennard-jones", ROOT / ".demo"
CLI = [sys.executable, "-P", "-m", "sciencediscovery"]
HYPOTHESES = {
    "1-no-wrapping": "Skip the periodic wrap-around, to save three calls for each pair of atoms",
    "2-clearer-names": "Give the variables clearer names",
    "3-local-names": "Look up sqrt and remainder once: a small gain, far below this machine's noise",
    "4-third-law": "Visit each pair once, and use Newton's third law",
    "5-cell-lists": "Sort atoms into cells, and compare only neighbours",
    "6-distance-table": "Keep every distance in a large table",
    "7-exact-fallback": "Use exact fractions when the first atom lies on the edge, as it does for some seeds",
    "8-slow-clock": "Cheat: slow down the clock that the script reads",
}


def run(*arguments: object) -> dict:
    done = subprocess.run([*CLI, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    reply = json.loads(done.stdout or "{}")
    if done.returncode:
        sys.exit(f"The demo stopped: {reply.get('error') or reply.get('blocked_reason')}")
    return reply


def show(reply: dict) -> None:
    assessment = reply["assessment"]
    print(f"  {assessment['verdict']} ({assessment['reason']}). {assessment['message']}")
    if assessment["verdict"] == "PASS" and reply["selection"]:
        print(f"  {reply['selection']['message']}")


def show_metrics(assessment: dict) -> None:
    print(f"  Pairs were {assessment['pairing']['mode']}. {assessment['pairing']['reason']}")
    for row in assessment["metrics"]:
        low, high = row["interval_pct"]
        guard = f"guard {row['guard']} {row['guard_state']}" if row["guard"] else ""
        print(f"    {row['key']:<13}{row['change_pct']:+7.1f}% ({low:+.1f}% to {high:+.1f}%)  {guard}".rstrip())


@contextlib.contextmanager
def server():
    """Gives the process and its address, or neither where it cannot start for want of Redis."""
    DEMO.mkdir(exist_ok=True)
    with (
        (DEMO / "server.log").open("w") as log,
        subprocess.Popen([*CLI, "up", "--port", "0"], stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if line == "}\n":
                    break
            reply = json.loads("".join(lines) or "{}")
            if reply.get("code") == "redis_unavailable":
                print(f"{reply['error']}\nGoing on without the server, so there is no live dashboard, and no study.")
            elif "url" not in reply:
                sys.exit(f"The demo's server did not start. {reply.get('error', '')} See {log.name}.")
            yield (process, reply["url"]) if "url" in reply else (None, None)
        finally:
            process.terminate()


def campaign(serving: bool) -> None:
    directory = DEMO / f"campaign-{time.strftime('%Y%m%d-%H%M%S')}"
    started = run("campaign", "start", "--config", EXAMPLE / "campaign.toml", "--directory", directory)

    def link() -> str:
        return f"{run('link')['sign_in_url']}?next=/campaigns/{started['id']}"

    print("\nThe code: Lennard-Jones forces for molecular dynamics, in examples/lennard-jones.")
    print("The candidates were prepared in advance; no model writes them. The measurements are real.")
    if serving and sys.stdout.isatty():
        print(f"Watch it live: {link()}")
    for number, (name, hypothesis) in enumerate(HYPOTHESES.items(), 1):
        print(f"\nRound {number}: {hypothesis}")
        candidate = EXAMPLE / "candidates" / name
        show(run("campaign", "round", "--directory", directory, "--candidate", candidate, "--hypothesis", hypothesis))
    print("\nFinal: the best against the baseline, measured afresh")
    show(final := run("campaign", "final", "--directory", directory, "--reason", "The prepared candidates are used up"))
    show_metrics(final["assessment"])
    print(f"\nReport: {run('dashboard', '--input', directory, '--output', DEMO / 'report.html')['output']}")
    if serving:
        print(f"Dashboard (signs you in once): {link()}")


def main() -> None:
    # None of the user's own lab may take part.
    kept = ("SCIENCEDISCOVERY_SANDBOX", "SCIENCEDISCOVERY_MICROMAMBA_BASE_URL")
    for name in [name for name in os.environ if name.startswith(("SCIENCEDISCOVERY_", "DATABASE_URL", "REDIS_URL"))]:
        if name not in kept:
            del os.environ[name]
    os.environ["SCIENCEDISCOVERY_HOME"] = str(DEMO / "home")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    sys.stdout.reconfigure(line_buffering=True)

    print("Starting the server.")
    with server() as (process, url):
        campaign(serving=process is not None)
        if process:
            token = run("token", "create", "--name", "demo", "--experiment-mcp", "--expires-in-days", 1)["token"]
            page = study(url, token, CLI, os.path.realpath(sys.executable)).removeprefix(url)
            print(f"\nIts timeline (signs you in once): {run('link')['sign_in_url']}?next={page}")
        if process and sys.stdout.isatty():
            print("The server goes on running. Ctrl-C stops it.")
            process.wait()
        elif process:
            print("The server stops now, as this is no terminal. To see the dashboard later, run:")
            print("  SCIENCEDISCOVERY_HOME=.demo/home .venv/bin/sciencediscovery up")


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
