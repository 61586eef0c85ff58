"""The read-only Slurm commands that an agent may run."""

import re
from collections.abc import Sequence

from django.db.models import Q

from apps.errors import Invalid, NotFound, Unavailable
from apps.experiments.lifecycle.handles import handle_of
from apps.experiments.models import Resource
from apps.experiments.platforms import Place, Platform, Printed
from apps.experiments.platforms.slurm.cluster import Cluster, SlurmFailed

LOG_BYTES = 4000
READ_ONLY = ("sinfo", "squeue", "sacct", "sprio", "sshare", "sstat")
SHOWN = ("job", "jobs", "node", "nodes", "partition", "partitions", "reservation", "reservations", "licenses", "config")
# For each program: the option that is refused, and its short form, perhaps behind letters that take no value.
REFUSED = {
    "sacct": ("--file", "-[abBcDelLnpPvVX]*f"),
    "sinfo": ("--iterate", "-[adeFhlNrRsTvV]*i"),
    "squeue": ("--iterate", "-[ahlPrvV]*i"),
}
HELP = f"""\
help                   this text
{", ".join(READ_ONLY)}
                       with their own options, except those that repeat or name a file
scontrol show WHAT     job, node, partition, reservation, licenses or config
logs NAME_OR_ID        the end of the output of one of this Task's jobs
sbatch ...             the same as sii_submit_experiment
To stop a job, call sii_cancel_experiment.
"""


def is_help(args: Sequence[str]) -> bool:
    return list(args[1:]) in (["--help"], ["-h"], ["--usage"], ["--version"], ["-V"])


def run(platform: Platform, cluster: Cluster, place: Place, args: Sequence[str]) -> Printed:
    match list(args):
        case ["help" | "--help" | "-h"]:
            return Printed(exit_code=0, output=HELP)
        case ["logs", name]:
            return Printed(exit_code=0, output=_log(platform, place, name))
        case ["sbatch", _] if is_help(args):
            pass
        case ["scontrol", "show", what, *rest] if what.lower() in SHOWN and not any(w.startswith("-") for w in rest):
            pass
        case [program, *options] if program in READ_ONLY and not any(_is_refused(program, word) for word in options):
            pass
        case _:
            raise Invalid("command_not_allowed", f"The slurm platform has these commands:\n{HELP}")
    try:
        answer = cluster.run(*args)
    except (SlurmFailed, OSError) as error:
        raise Unavailable("platform_unavailable", str(error)) from error
    return Printed(exit_code=answer["exit_code"], output=answer["stdout"] + answer["stderr"])


def _is_refused(program: str, word: str) -> bool:
    """Whether this is --iterate, which never ends, or sacct's --file, which reads any file, in any spelling."""
    if program not in REFUSED:
        return False
    long, short = REFUSED[program]
    if word.startswith("--"):
        return len(word) > 2 and long.startswith(word.partition("=")[0])
    return re.match(short, word) is not None


def _log(platform: Platform, place: Place, name: str) -> str:
    own = Resource.objects.filter(experiments__task=place.task_id, account__platform="slurm")
    if resource := own.filter(Q(name=name) | Q(native_id=name) | Q(experiments=name)).first():
        try:
            return platform.log_tail(handle_of(resource), LOG_BYTES)
        except OSError as error:
            raise Unavailable("log_unreadable", f"Its log cannot be read: {error}.") from error
    raise NotFound("resource_not_found", f"This Task has no job {name!r}. Send its name, its id or its experiment's.")
