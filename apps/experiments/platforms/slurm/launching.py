"""From sbatch's arguments to the Execution that calls it, with our wrapper around the script."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from apps.accounts import vault
from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.agents.rules import secret_values
from apps.errors import Invalid, Unavailable
from apps.experiments.platforms import Elements, Handle, Order, argv
from apps.experiments.platforms.slurm import indices, sbatch
from apps.experiments.platforms.slurm.cluster import INHERITED, Cluster
from apps.ledger import evidence
from apps.projects.storage import locations, sandboxes
from apps.runners import transport
from apps.runners.daemon.wire import Job, Parcel
from apps.runners.models import LOCAL
from apps.runners.running import placement

FOLDER = ".sciencediscovery/slurm"  # in the Task's directory, the one place that compute nodes are known to share
SBATCH_SECONDS = 300  # it tries again by itself while the queue is full
WRAPPER = Path(__file__).with_name("job.sh")
# A Runner sets these for the job that calls sbatch, which would hand them on.
NOT_PASSED_ON = ("TMPDIR", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


class Submission:
    """A checked sbatch command line and its script. Constructing one changes nothing."""

    def __init__(self, task: Task, args: Sequence[str], stored_script: str = "", folder: str = "") -> None:
        self.task, self.line, self.folder = task, sbatch.read_args(args), folder
        text = evidence.read(stored_script).decode() if stored_script and self.line.words else self._read_script()
        self.script = sbatch.read_script(text)
        self.all = argv.Line([*self.script.line.options, *self.line.options], [])
        self.stem = self.all.last("--job-name") or PurePosixPath(*self.line.words[:1]).name or "wrap"
        self.paths: list[argv.Option] = []  # as Slurm is to get them
        for name, value in dict(self.all.options).items():
            if name in sbatch.PATHS and value and value != "/dev/null":
                named = value.replace("%x", self.stem)  # which Slurm would fill with our longer name
                start = "." if name == "--chdir" else self.all.last("--chdir") or "."
                there = path_on_runner(task, str(PurePosixPath(folder, start, named)))
                self.paths.append((name, there if named.startswith("/") or name == "--chdir" else named))

    def memo(self, order: Order) -> dict[str, str]:
        """The stored script, and a unique job name: after a lost reply, only the name can find the job."""
        name = f"{re.sub(r'[^A-Za-z0-9_.-]', '_', order.name or self.stem)[:60]}.{order.id[-8:]}"
        return {"name": name, "script": evidence.store(self.script.text.encode())}

    def require_exported(self, env: Mapping[str, str]) -> None:
        """Secrets travel in sbatch's environment, since every user of a cluster can read a job's arguments."""
        secrets = [name for name, value in env.items() if secret_values.is_secret(name, value)]
        if secrets and (self.all.last("--export") or "ALL").split(",")[0].upper() != "ALL":
            raise Invalid(
                "invalid_arguments", f"env: {secrets[0]} is a secret, which --export would drop. Leave that out."
            )

    def wants_gpus(self) -> bool:
        """Whether the job asks for GPUs. How many is known only once Slurm has it."""
        return any(
            name.startswith("--gpus") or (name in ("--gres", "--tres-per-task") and "gpu" in (value or ""))
            for name, value in self.all.options
        )

    def elements(self) -> list[Elements]:
        if (array := self.all.last("--array")) is None:
            return []
        try:
            if not (among := indices.read(array)):
                raise ValueError("it has no elements")
        except ValueError as error:
            raise Invalid("invalid_arguments", f"args: --array: {error}.") from None
        return [Elements(indices=indices.spell(among), count=len(among), status="queued", state="")]

    def job(self, resource: Handle, cluster: Cluster, prefix: placement.Prefix) -> Job:
        """Upload the script and its wrapper, and build the Runner job that calls sbatch."""
        task = self.task
        scope.require_usable(task)
        locations.note_use(task.session, task.runner)
        cwd = locations.mirror(task.session, task.runner, task.directory)
        folder = folder_of(cwd, resource.id)
        wrapper = f"#!/bin/sh\n{self.script.header}\n{WRAPPER.read_text()}"
        self._put(cluster, folder, {"script": self.script.text, "job.sh": wrapper})
        sizes = {"--cpus-per-task": resource.cpus, "--gpus": resource.gpus}
        options: list[argv.Option] = [
            ("--comment", resource.run_id),
            *((name, str(math.ceil(size))) for name, size in sizes.items() if size),
            *([("--mem", f"{math.ceil(resource.memory / 2**20)}M")] if resource.memory else []),
            *(option for option in self.line.options if option[0] != "--wrap"),
            *self.paths,
            ("--job-name", resource.memo["name"]),
            ("--parsable", None),
        ]
        # These are set inside the job, where no --export can drop them.
        own = {"SCIENCEDISCOVERY_RUN_ID": resource.run_id, "PYTHONUNBUFFERED": "1"}
        if prefix.path:
            own |= {"PATH": f"{prefix.path}/bin:{cluster.env['PATH']}", "CONDA_PREFIX": prefix.path}
        secrets = {name: value for name, value in resource.env.items() if secret_values.is_secret(name, value)}
        own |= {name: value for name, value in resource.env.items() if name not in secrets}
        carried = {f"SCIENCEDISCOVERY_SECRET_{index}": "=".join(pair) for index, pair in enumerate(secrets.items())}
        script = [*self.script.interpreter, f"{folder}/script", *self.line.words[1:]]
        wrapped = [f"{folder}/exits", self._signals(), "env", *map("=".join, own.items()), *script]
        unset = [word for name in NOT_PASSED_ON for word in ("-u", name)]
        return Job(
            argv=["env", *unset, "sbatch", *argv.Line(options, []).spelt_options(), f"{folder}/job.sh", *wrapped],
            cwd=str(PurePosixPath(cwd, self.folder)),
            env=cluster.env,
            sealed_env=vault.seal(carried) if carried else "",
            inherit=INHERITED,
            writes=[],
            sandbox=None,
            slight=True,
            time_limit=SBATCH_SECONDS,
        )

    def _read_script(self) -> str:
        if not self.line.words:
            return f"#!/bin/sh\n:\n{self.line.last('--wrap')}\n"
        task, named = self.task, self.line.words[0]
        found = transport.connect(task.runner).peek(path_on_runner(task, named), sbatch.SCRIPT_BYTES)
        if found["found"] == "text":
            return found["text"]
        push = "" if task.runner == LOCAL else f" on {transport.name_of(task.runner)}. Push it there first"
        why = f"is not there{push}" if found["found"] == "nothing" else f"cannot be used: {found['text']}"
        raise Invalid("script_unusable", f"The script {named} {why}. For a plain command, use --wrap.")

    def _signals(self) -> str:
        """The signals for the wrapper to pass on, since Slurm sends those for the batch shell to it alone."""
        asked = re.match(r"R?BR?:(?:SIG)?(TERM|15)\b", self.all.last("--signal") or "", re.IGNORECASE)
        return "HUP USR1 USR2 URG ALRM XCPU" + (" TERM" if asked else "")

    def _put(self, cluster: Cluster, folder: str, texts: dict[str, str]) -> None:
        contents = {name: text.encode() for name, text in texts.items()}
        files = {name: [hashlib.sha256(data).hexdigest(), 0o600, len(data)] for name, data in contents.items()}
        try:
            cluster.runner.receive(folder, files, [], Parcel(sum(map(len, contents.values())), iter(contents.values())))
        except OSError as error:
            raise Unavailable("script_not_stored", f"The script could not be put into {folder}: {error}.") from error


def folder_of(directory: str, resource_id: str) -> str:
    return f"{directory}/{FOLDER}/{resource_id}"


def path_on_runner(task: Task, named: str) -> str:
    """Resolve a path on the Task's Runner. On a remote one, any full path outside the Runner's own data is allowed."""
    if task.runner == LOCAL or PurePosixPath(task.directory, named).is_relative_to(task.directory):
        return locations.mirror(task.session, task.runner, scope.resolve(task, named))
    return placement.locate(sandboxes.unconfined(task.session, task.runner, task.directory), named)["real_path"]
