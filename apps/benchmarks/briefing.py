"""The prompt of a dispatch job: the instructions that a conversation with no history needs before the work itself."""

import shlex
import sys

from django.conf import settings

from apps.benchmarks.models import DispatchJob
from apps.runners import transport
from apps.runners.models import LOCAL


def prompt(job: DispatchJob, work: str, *, at_console: bool) -> str:
    machine = transport.machine(LOCAL)
    if at_console:
        entry = shlex.join(["env", f"SCIENCEDISCOVERY_HOME={settings.HOME}", sys.executable, "-m", "sciencediscovery"])
        entry = f"`{entry}`, written `sciencediscovery` below"
    else:
        entry = (
            f"the MCP server {settings.PUBLIC_URL}/mcp, or `sciencediscovery` with SCIENCEDISCOVERY_URL="
            f"{settings.PUBLIC_URL} and the SCIENCEDISCOVERY_TOKEN that your host has, unless that is an agent token"
        )
    shown = f", and `sciencediscovery benchmarks show {job.pack}`" if job.pack else ""
    begin = (
        f"`sciencediscovery benchmarks session start {job.pack} --job {job.id} --directory campaign` "
        "(MCP: benchmark_start, with `job`)"
        if job.pack
        else f"`sciencediscovery campaign start --session {job.session_id} --max-minutes {job.max_minutes:g} ...`"
    )
    lines = [
        f"# {job.title}",
        "",
        f"This is the dispatch job {job.id}. Do the work in this conversation, and do not hand it on.",
        "",
        f"- Product: ScienceDiscovery {job.product_version}",
        *([f"- Task pack: {job.pack}, version {job.pack_version}"] if job.pack else []),
        f"- Entry point: {entry}",
        f"- Workspace: {job.workspace}",
        f"- Environment: the Session {job.session_id}. Its server is {machine['platform']} on "
        f"{machine['architecture']}, with {machine['cpus']} CPUs and {len(machine['gpus'])} GPUs",
        f"- Budget: {job.max_minutes:g} minutes",
        "",
        f"1. Check the versions with `sciencediscovery --version`{shown}. If one differs, stop and say so.",
        "2. Read `sciencediscovery guide` (MCP: the resource sciencediscovery://guide).",
        f"3. Start the campaign with {begin}, and run it to its final.",
        "4. Report the campaign's id, and what its final says. Without a final, say that the work is incomplete.",
        "",
        "## The work",
        "",
        work,
    ]
    return "\n".join(lines) + "\n"
