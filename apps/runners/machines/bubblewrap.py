"""Get a machine a sandbox: install conda-forge's bubblewrap where it has none, or say what an admin must do."""

import shlex

from django.conf import settings

from apps.ids import new_id
from apps.runners import transport
from apps.runners.conda import environments, micromamba
from apps.runners.conda.recipes import INHERITED
from apps.runners.daemon import wire
from apps.runners.daemon.sandboxing import sandbox
from apps.runners.models import LAB, Execution
from apps.runners.running import executions, isolation

INSTALL_SECONDS = 300
APPARMOR = """\
On Ubuntu 23.10 and later, AppArmor must allow it user namespaces. As root:
  printf 'abi <abi/4.0>,\\nprofile sciencediscovery-bwrap "%s" flags=(unconfined) {{\\n  userns,\\n}}\\n' {program} \\
    > /etc/apparmor.d/sciencediscovery-bwrap && apparmor_parser -r /etc/apparmor.d/sciencediscovery-bwrap
Elsewhere, set the sysctl user.max_user_namespaces above 0, and kernel.unprivileged_userns_clone to 1 if it exists.
In Docker, run the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
--security-opt systempaths=unconfined."""


def is_missing(runner: str) -> bool:
    return isolation.sandbox_problem(runner) in (sandbox.NOT_INSTALLED, sandbox.TOO_OLD)


def install(runner: str, wait_seconds: float = 0) -> Execution | None:
    """Start a job that installs bubblewrap, if it is missing. The machine's next probe finds it."""
    if not is_missing(runner) or Execution.objects.filter(owner=runner, state__in=Execution.LIVE).exists():
        return None
    prefix = wire.bubblewrap_prefix(transport.machine(runner)["data_dir"])
    channels = [word for channel in environments.sources().conda_channels for word in ("--channel", channel)]
    create = [micromamba.on(runner), "create", "--yes", "--quiet", "--no-rc", "--always-copy", "--prefix", prefix]
    cache = f"{prefix}-cache"
    job = wire.Job(
        argv=[*create, "--override-channels", *channels, "bubblewrap>=0.10"],
        cwd=cache,
        folders=[cache],
        env={**isolation.clean_environment(runner), "MAMBA_ROOT_PREFIX": cache},
        inherit=INHERITED,
        writes=[],
        sandbox=None,
        slight=True,
        time_limit=INSTALL_SECONDS,
    )
    execution = executions.create(new_id("cmd"), job, runner=runner, owner=runner, stream=LAB, subject=runner)
    executions.start_or_end(execution, wait_seconds)
    return execution


def mend(runner: str) -> str:
    """Advice on how to fix a machine that has no sandbox."""
    if settings.SANDBOX == "off":
        return "Unset SCIENCEDISCOVERY_SANDBOX."
    if is_missing(runner):
        return "Install the bubblewrap package. Otherwise conda-forge's is tried at each `up`, or `runner probe`."
    facts, there = transport.machine(runner), transport.connect(runner)
    folders = [f"{wire.bubblewrap_prefix(facts['data_dir'])}/bin", *facts["path"].split(":")]
    places = [f"{folder}/bwrap" for folder in folders]
    program = next((found["real_path"] for found in there.locate_existing(places).values()), "/usr/bin/bwrap")
    return APPARMOR.format(program=shlex.quote(program))
