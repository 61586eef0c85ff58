"""The Inspire CLI's commands, 7.x and 6.2: which may run, and which of their arguments are paths."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from apps.errors import Invalid
from apps.experiments.platforms import argv

KINDS = ("job", "hpc", "notebook", "ray", "serving")
_OF_EVERY_KIND = (
    "status, list, logs, events, metrics, quota, instances, stop, delete, create, batch, profile list, profile show"
)
_ALLOWED = {
    "account": "current, list, check, context, permissions",
    "cache": "status, refresh",
    "config": "show, context, check",
    "dataset": "list, show, tags, validate, applications",
    "hpc": f"{_OF_EVERY_KIND}, id",
    "image": "list, detail, register, save, set-visibility, delete",
    "job": f"{_OF_EVERY_KIND}, id, command",
    "model": "list, status, versions, deploy-config, register, delete",
    "notebook": f"{_OF_EVERY_KIND}, id, lifecycle, exec, scp, install-deps, net-test, save-image, cancel-save-image, "
    "path list, path show, connection list, connection status, connection refresh, connection forget, "
    "connection prune, connection target list, connection target forget",
    "project": "list, detail, owners",
    "ray": f"{_OF_EVERY_KIND}, scaling",
    "resources": "availability, nodes, node-events, policy, usage",
    "serving": f"{_OF_EVERY_KIND}, api, api-metrics, configs, versions, scale-history",
    "tensorboard": "list, status, scalars, tags, stop, delete",
    "user": "whoami, quota, permissions",
}
COMMANDS = {(group, *verb.split()) for group, verbs in _ALLOWED.items() for verb in verbs.split(", ")}
_GROUPS = {command[:length] for command in COMMANDS for length in range(len(command))}
# Every other option takes a value. If one does not, the CLI refuses our spelling of it, so a gap here is safe.
_FLAG_NAMES = """active all all-instances auto-fault-tolerance auto-scaling auto-stop bash-stdin check compact debug
debug-playwright details disable-hyper-threading dry-run enable-hyper-threading enable-notification flatten follow force
full help ignore-target-cache include-cpu include-empty json mine now open path project-path-readonly
public-path-readonly raw ray recursive refresh slurm sparkline stdin to-approve verify wait watch workload-level yes"""
_FLAGS = {f"--{name}" for name in _FLAG_NAMES.split()}
_SHORT = {
    "-a": "--active",
    "-f": "--follow",
    "-p": "--project",
    "-q": "--quota",
    "-r": "--recursive",
    "-w": "--watch",
    "-y": "--yes",
}
_OWN_SHORT = {"create": {"-n": "--name"}, "scp": {"-d": "--download"}, "show": {"-c": "--compact", "-f": "--format"}}
POST_START = (
    "A post-start action makes the CLI wait, and hides the program's end. Submit the notebook without one, with "
    "required_for_task: false; defer until it is ready; connect; register an experiment with a completion_file; and "
    "start the program with `notebook exec`."
)
_REFUSED = {
    **dict.fromkeys(("--follow", "--watch", "--wait"), "Nothing may follow, watch or wait. Defer, and you are woken."),
    **dict.fromkeys(("--stdin", "--bash-stdin", "--open", "--plot"), "There is no terminal or screen."),
    **dict.fromkeys(("--env-file", "--debug", "--debug-playwright"), "The CLI's set-up is the operator's."),
    "--post-start-script": POST_START,
}
READ_PATHS = ("--pubkey",)
WRITTEN_PATHS = ("--download",)  # with a value, as in 6.2's `notebook exec`
REMOTE_PATHS = ("--cwd", "--remote-log-path", "--source-path", "--artifact-path")
_ID_PREFIXES = "hpc-job|job|notebook|nb|ray|rj|sv|serving|image|img|ws|lcg|project|user|ssh|quota|spec|model|mirror|tb"
_SCRUBBED = re.compile(
    rf"(?<![A-Za-z0-9_-])(?:{_ID_PREFIXES})-[0-9a-f]{{3,}}\b|[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}"
    r"|\b(?:id|uuid|handle)[0-9a-f]{4}|^rj-|^[0-9a-f]{4,}$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Command:
    path: tuple[str, ...]
    line: argv.Line
    accounts: frozenset[str] = frozenset()  # that its arguments name

    @property
    def kind(self) -> str:
        return self.path[0] if self.path else ""

    @property
    def verb(self) -> str:
        return " ".join(self.path[1:])

    @property
    def is_help(self) -> bool:
        return self.line.has("--help", "--version") and not self.line.words and len(self.line.options) == 1

    @property
    def creates(self) -> bool:
        return self.verb == "create" and not self.is_help and not self.line.has("--dry-run")

    def spelt(self) -> list[str]:
        return [*self.path, *self.line.spelt_options(), *(["--"] if self.line.words else []), *self.line.words]


def read(args: Sequence[str]) -> Command:
    rest, path, options = list(args[1:] if args[0] == "inspire" else args), tuple[str, ...](), list[argv.Option]()
    while path in _GROUPS:
        before = argv.read(rest, str, lambda name: name in ("--account", "--env-file"), mixed=False)
        options, rest = options + before.options, before.words
        if not rest:
            break
        path += (rest.pop(0),)
    if path == ("help",) or (path in _GROUPS and not options):
        return Command(() if path == ("help",) else path, argv.Line([("--help", None)], []))
    if path not in COMMANDS | _GROUPS:
        raise _not_allowed(path)
    short = _SHORT | _OWN_SHORT.get(path[-1] if path else "", {})
    flags = _FLAGS | ({"--download"} if path[-1:] == ("scp",) else set())
    line = argv.read(rest, lambda name: short.get(name, name), lambda name: not _is_flag(name, flags), mixed=True)
    options += line.options
    if asked := next((name for name, value in options if name in ("--help", "--version") and value is None), None):
        return Command(path, argv.Line([(asked, None)], []))
    if path in _GROUPS:
        raise _not_allowed(path)
    line.options = [option for option in options if option[0] not in ("--account", "--json", "--no-env-file")]
    command = Command(path, line, frozenset(str(value).strip() for name, value in options if name == "--account"))
    _refuse_forms(command)
    return command


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise argv.invalid("--name may have letters, digits, '.', '_' and '-', at most 100 of them.")
    if _SCRUBBED.search(name):
        raise argv.invalid(
            f"the CLI takes {name!r} for an id, and would never show it again. Use a name like exp-lr3-a."
        )


def size_of(command: Command) -> tuple[float | None, float | None]:
    """The total CPUs and GPUs that a create asks for. A Ray cluster counts with its fewest workers."""
    line = command.line
    try:
        copies = 1
        for name in ("--nodes", "--instance-count", "--replicas", "--nodes-per-replica"):
            copies *= int(line.last(name) or 1)
        parts = [(line.last("--quota") or "", copies)]
        for worker in (value or "" for name, value in line.options if name == "--worker"):
            fields = {key.strip(): value for key, _, value in (field.partition("=") for field in worker.split(";"))}
            parts.append((fields["quota"], int(fields["min"])))
        sizes = [[int(amount) * count for amount in quota.split(",")] for quota, count in parts]
        return float(sum(cpus for _, cpus, _ in sizes)), float(sum(gpus for gpus, _, _ in sizes))
    except (ValueError, KeyError, OverflowError):  # the CLI will say what is wrong, or has a profile's
        return None, None


def _is_flag(name: str, flags: set[str]) -> bool:
    return name in flags or name.startswith("--no-")


def _refuse_forms(command: Command) -> None:
    for name, value in command.line.options:
        if name in _REFUSED:
            raise Invalid("command_not_allowed", f"{name} cannot be used here. {_REFUSED[name]}")
        if name == "--post-start" and str(value).strip().lower() != "none":
            raise Invalid("command_not_allowed", POST_START)
    if command.verb == "batch" and not command.line.has("--dry-run"):
        message = "The CLI's batch may only be a --dry-run. Use sii_submit_batch, which watches each resource."
        raise Invalid("command_not_allowed", message)


def _not_allowed(path: tuple[str, ...]) -> Invalid:
    group = path[0] if path and path[0] in _ALLOWED else None
    offer = f"`{group}` has: {_ALLOWED[group]}" if group else f"The groups are: {', '.join(_ALLOWED)}"
    why = "Signing in, setting up, shells, waiting and restarting are not for agents."
    return Invalid("command_not_allowed", f"`{' '.join(path)[:100]}` is not among the allowed commands. {why} {offer}.")
