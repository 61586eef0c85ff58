"""sbatch's arguments, a batch script's header, and what sbatch's reply proves."""

import itertools
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from apps.experiments.platforms import argv

SCRIPT_BYTES = 2**20
PATHS = ("--chdir", "--output", "--error", "--input", "--nodefile", "--bbf", "--container")
REFUSED = {
    "--wait": "The server does the waiting.",
    "--test-only": "It would create nothing to watch.",
    "--quiet": "It would hide the job's id.",
    "--clusters": "Use a Runner on that cluster.",
    "--export-file": "Set the variables in the script.",
    **dict.fromkeys(("--uid", "--gid"), "Jobs run as the Runner's account."),
    **dict.fromkeys(("--help", "--usage", "--version"), 'For that, send ["sbatch", "--help"] to sii_command.'),
}
_LETTERS = """a=array A=account b=begin B=extra-node-info c=cpus-per-task C=constraint d=dependency D=chdir e=error
F=nodefile G=gpus h=help H=hold i=input J=job-name k=no-kill L=licenses m=distribution M=clusters n=ntasks N=nodes
o=output O=overcommit p=partition q=qos Q=quiet s=oversubscribe S=core-spec t=time v=verbose V=version w=nodelist W=wait
x=exclude"""
_SHORT = dict(pair.split("=") for pair in _LETTERS.split())
# A value of these, where they have one, follows an equals sign.
_FLAG_NAMES = """contiguous exclusive get-user-env help hold ignore-pbs nice no-kill no-requeue oom-kill-step overcommit
oversubscribe parsable propagate quiet reboot requeue resv-ports spread-job stepmgr test-only usage use-min-nodes
verbose version wait"""
# The options with no letter that need a value. Those that begin with "container-" include the pyxis plug-in's.
_VALUED_NAMES = """acctg-freq batch bb cluster-constraint comment container-env container-id container-image
container-mounts container-name container-save container-workdir cores-per-socket cpu-freq cpus-per-gpu deadline
delay-boot export extra gpu-bind gpu-freq gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint
kill-on-invalid-dep mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network ntasks-per-core
ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode power prefer priority profile reservation segment signal
sockets-per-node switches tasks-per-node thread-spec threads-per-core time-min tmp tres-bind tres-per-task
wait-all-nodes wckey wrap"""
_FLAGS = {f"--{name}" for name in _FLAG_NAMES.split()}
_KNOWN = {f"--{name}" for name in (*_SHORT.values(), *_VALUED_NAMES.split())} | _FLAGS | {*PATHS, *REFUSED}
# An option that is not known, from a plug-in or a newer Slurm, may be a flag. So it never takes the next word.
_VALUED = _KNOWN - _FLAGS
_REFUSALS = re.compile(
    r"connect failure|invalid|violates|not available|not usable|denied|permitted|disabled|not supported|specifi"
    r"|dependency|too long|limit|Requested|Unspecified error|Unable to create job record|temporarily unavailable",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Script:
    text: str
    interpreter: list[str]
    header: str  # its leading comments, where sbatch looks for options
    line: argv.Line  # those options


def read_args(args: Sequence[str]) -> argv.Line:
    line = _read(args[1:] if args[0] == "sbatch" else args)
    if (
        line.words
        and _is_unknown(before := ["", *args][-len(line.words) - 1])
        and (line.words[1:] or line.has("--wrap"))
    ):
        advice = f"Write {before}=VALUE, or put -- before the script"
        raise argv.invalid(f"{line.words[0]!r} could be the script, or a value of {before}. {advice}.")
    if line.has("--wrap") == bool(line.words) or line.words[:1] == [":"]:
        example = '["--time=10", "train.sh"], or ["--time=10", "--wrap", "python3 train.py"]'
        raise argv.invalid(f"send sbatch's options for one job, with a script or with --wrap: {example}.")
    return line


def read_script(text: str) -> Script:
    text = text.replace("\r\n", "\n").lstrip()
    first, *rest = text.split("\n")
    if not (first.startswith("#!") and first[2:].strip()) or "\0" in text:
        raise argv.invalid(
            "a batch script is text that starts with a line like #!/bin/bash. For a program, use --wrap."
        )
    comments = list(itertools.takewhile(lambda row: row.lstrip()[:1] in ("", "#"), rest))
    try:
        words = [word for row in comments if row.startswith("#SBATCH") for word in _header_words(row[7:])]
    except ValueError as error:
        raise argv.invalid(f"an #SBATCH line cannot be read: {error}.") from None
    if (line := _read(words)).words:
        raise argv.invalid(f"{line.words[0]!r} in an #SBATCH line is no option. A heterogeneous job cannot be watched.")
    return Script(text, first[2:].strip().split(None, 1), "\n".join(comments), line)


def job_id(output: str) -> str | None:
    found = re.search(r"^([0-9]+)(;\S+)?$", output, re.MULTILINE)
    return found[1] if found else None


def is_refusal(exit_code: int | None, output: str) -> bool:
    """Whether sbatch certainly created no job. After a time-out it may have, so only a known cause counts."""
    if exit_code is None or exit_code <= 0:
        return False
    cause = re.search(r"Batch job submission failed: (.*)", output)
    return cause is None or bool(_REFUSALS.search(cause[1]))


def _header_words(row: str) -> list[str]:
    """The words of one #SBATCH line. It names no script, so a plain word after an unknown option is its value."""
    words: list[str] = []
    for word in shlex.split(row, comments=True):
        if words and _is_unknown(words[-1]) and not word.startswith("-") and word.lower() not in ("hetjob", "packjob"):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _is_unknown(word: str) -> bool:
    """Whether this is a long option, with no value attached, that is neither known nor a known one's abbreviation."""
    return word.startswith("--") and "=" not in word and not any(name.startswith(word) for name in _KNOWN)


def _read(args: Sequence[str]) -> argv.Line:
    line = argv.read(args, _long_name, _VALUED.__contains__, mixed=False)
    for name, _ in line.options:
        if name in REFUSED:
            raise argv.invalid(f"{name} cannot be used here. {REFUSED[name]}")
    return line


def _long_name(given: str) -> str:
    if not given.startswith("--"):
        if given[1] not in _SHORT:
            raise argv.invalid(f"{given} is no option that we know. Use its long name.")
        return f"--{_SHORT[given[1]]}"
    meant = [given] if given in _KNOWN else sorted(name for name in _KNOWN if name.startswith(given))
    if meant[1:]:
        raise argv.invalid(f"{given} could be {' or '.join(meant[:5])}. Spell it out.")
    return meant[0] if meant else given
