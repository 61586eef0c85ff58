"""What the server and a Runner say to each other. All of it is JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, Iterator, List, Literal, NamedTuple, TypedDict

if TYPE_CHECKING:  # Python 3.8 lacks it, but never evaluates these annotations
    from typing import NotRequired

PROTOCOL = 3  # goes up when a server can no longer work with an older Runner program
MIN_TOKEN = 16
PORT = "{port}"
METRICS_VARIABLE = "SCIENCEDISCOVERY_METRICS"
JOB_METRICS, SYSTEM_METRICS = "job.jsonl", "system.jsonl"  # in the folder of a job's curves
WHOLE_LOG = "output"  # in the folder of a job's Execution
MAX_LOG_BYTES = 2**30
DATA_DIRS = ".local/share/sciencediscovery-runner"  # in the account's home, by default

Files = Dict[str, List[Any]]  # relative path: [sha256, permission bits, size]


class Parcel(NamedTuple):
    """The contents of some Files, end to end. It travels behind the JSON, and is never held whole."""

    size: int
    chunks: Iterator[bytes]


class Tree(TypedDict):
    """Files to lay out: a manifest, and changes to it. An entry is [sha256, permission bits or S_IFLNK, size]."""

    manifest: str
    changes: dict[str, list[Any] | None]
    keep: list[str]  # folders whose contents outlive a step
    folders: NotRequired[list[str]]  # to make, where no file is in the way
    fixed: NotRequired[str]  # a manifest of the files that a build may not rewrite; without it, it may rewrite none


class Expectation(TypedDict):
    """What a step's result must hold for the block to go on."""

    key: str
    kind: Literal["true", "positive", "finite", "nothing"]


class Service(TypedDict):
    """A server that runs while its step does. PORT, here and in the step's argv, becomes a free port."""

    argv: list[str]
    env: dict[str, str]
    reads: list[str]
    ready_url: str
    ready_seconds: float
    client_tree: NotRequired[str]  # the working directory of the step's own command, if not the step's tree


class Scorer(TypedDict):
    """A command that runs after its step, untimed, and writes the result from the outputs that the step saved."""

    argv: list[str]
    env: dict[str, str]
    tree: str  # its working directory, which it cannot change
    reads: list[str]
    gaps: list[str]  # besides the block's


class Step(TypedDict):
    name: str
    label: dict[str, Any]  # the caller's own notes; the Runner does not read them
    argv: list[str]
    env: dict[str, str]
    tree: str  # its working directory, and the only tree that it may write to
    scratch: str  # the name of its fresh folder
    reads: list[str]
    builds: bool  # what it adds to its tree stays there
    optional: bool  # a non-zero exit does not end the block
    expect: Expectation | None
    restores: NotRequired[bool]  # what it changes of a build's output is put back, and is no fault
    service: NotRequired[Service]
    scorer: NotRequired[Scorer]
    offline: NotRequired[bool]  # in the sandbox its only network is a loopback, which it shares with its service
    beside_next: NotRequired[bool]  # it runs at the same time as the next step, on the same core
    raw_timings: NotRequired[bool]  # its result is pytest-benchmark's, and is kept without the time of each round


class Sandbox(TypedDict):
    """What a sandbox shows besides the system and its own writable folders. Of a link, only the link is shown."""

    shown: list[str]
    gaps: list[str]  # what lies in those folders, and is no part of what was given
    protected: NotRequired[list[str]]  # shown, and read-only even within a writable folder
    offline: NotRequired[bool]  # its only network is a loopback of its own
    advice: NotRequired[str]  # how to be given a path, for the log of a command that fails for want of one
    may_confirm: NotRequired[bool]  # that log may say whether the machine has the path


class Needs(TypedDict, total=False):
    """What an Execution queues for."""

    cpus: int
    gpus: int
    memory: int  # bytes, to which a job is also held
    project: str  # whose share of the machine it is


class Block(Needs):
    """Steps to run in order. They have the machine to themselves, unless the block is `shared` or asks for `cpus`."""

    stage: str  # blocks that name the same stage share its trees
    trees: dict[str, Tree]
    env: dict[str, str]
    steps: list[Step]
    time_limit: float  # counted from when the block gets the machine
    sandbox: Sandbox | None
    shared: NotRequired[bool]  # it has only its GPUs to itself
    cwd: NotRequired[str]  # a folder of the caller's, in which the steps run instead of in their trees
    keep_apart: NotRequired[bool]  # with no sandbox, concurrent steps still cannot see each other or change a file


class JobCommand(TypedDict):
    argv: list[str]
    writes: list[str]  # the folders that the sandbox lets it change, besides the working directory


class Job(JobCommand, Needs):
    """One command in a folder of the caller's, beside other jobs but never beside a block. It is its own one step."""

    cwd: str
    env: dict[str, str]
    sandbox: Sandbox | None
    before: NotRequired[list[JobCommand]]  # commands to run first; one that fails ends the job
    inherit: NotRequired[list[str]]  # variables to take from the Runner's own environment
    folders: NotRequired[list[str]]  # to make, where they are missing
    time_limit: NotRequired[float]  # counted from when it gets the machine
    slight: NotRequired[bool]  # it disturbs no measurement, so it waits for none
    sealed_env: NotRequired[str]  # more variables, as the server stores them. It sends them as part of `env`
    followed: NotRequired[bool]  # it gets a file for its metrics, what it uses is sampled, and its whole log is kept


class Usage(TypedDict):
    """The resources that a step's whole process tree used."""

    cpu_seconds: float
    peak_memory: int | None  # resident bytes
    waited_seconds: float | None  # for which no thread wanted a core; None where the kernel does not show that
    parallel_seconds: float  # the CPU time that ran, or could have run, beside the busiest thread
    used_gpu: bool
    oom_kills: int  # on the whole machine, meanwhile
    exceeded_memory: NotRequired[int]  # the limit, if it was killed for going over that
    left_running: NotRequired[list[str]]  # the names of the processes that outlived it, which we ended


class StepRecord(TypedDict):
    index: int
    started_at: float
    seconds: float
    exit_code: int | None  # None when we ended it
    changed: list[str]  # sealed files that were found changed after it, as tree/path
    changed_by: int | None  # the index of the step that did it
    result_problem: str  # why the result file that it left could not be kept
    files: list[str]  # which of stdout, stderr and result were kept
    usage: NotRequired[Usage | None]


class OtherLoad(TypedDict, total=False):
    """What else the machine did during a block. The first two are there only if that could have disturbed it."""

    other_cpus: float
    other_gpu_processes: int
    free_memory: int  # bytes, as the block began; always there


class Ending(OtherLoad):
    reason: Literal["finished", "halted", "timed_out", "cancelled", "error"]
    message: str
    seconds: float
    setup_seconds: float
    queued_seconds: float


class Holdings(TypedDict):
    """The disk space that stages and Executions use, in bytes by name."""

    stages: dict[str, int]
    executions: dict[str, int]


class Status(TypedDict):
    state: Literal["new", "queued", "running", "ended", "lost"]
    steps: list[StepRecord]
    ending: Ending | None
    waiting_for: NotRequired[str]  # a sentence, while it is queued


class Gpu(TypedDict):
    """A whole card, or one MIG instance."""

    index: int  # nvidia-smi's; for instance I of card C, 100 * (C + 1) + I
    uuid: str
    name: str
    memory_bytes: int | None
    by_uuid: NotRequired[bool]  # CUDA must be given its UUID, and not its index


class Machine(TypedDict):
    data_dir: str
    account_home: str
    path: str  # the account's PATH
    toolchains: list[str]  # what a sandbox must show for the programs on it
    toolchain_variables: dict[str, str]  # and must set
    python: str
    platform: str
    architecture: str
    cpus: int
    memory_bytes: int
    gpus: list[Gpu]
    disk_free_bytes: int
    disk_bytes: int
    sandbox_problem: str  # empty where the sandbox works


class Located(TypedDict):
    real_path: str
    kind: Literal["program", "file", "folder", "nothing"]
    links: list[str]  # on the way to it
    installation: list[str]  # of a program or an environment: what a sandbox must show for it to run
    editable: list[str]  # the packages elsewhere that the installation imports


class Listing(TypedDict):
    files: Files
    skipped: list[str]  # links, and whatever else is no regular file


class Comparison(TypedDict):
    missing: list[str]
    different: list[str]
    other_mode: list[str]  # the same bytes, but only one of the two can be run
    obstructed: list[str]  # a folder, a link or a file is in the way


class Package(TypedDict):
    name: str
    version: str
    manager: Literal["conda", "pip"]
    source: str  # what installs exactly this again


class Fingerprint(TypedDict):
    sha256: str
    signature: str  # over sizes and change times; while it holds, nothing is hashed again


class InputPrint(TypedDict):
    sha256: str
    of: Literal["contents", "listing"]
    files: int
    bytes: int


class OutputSearch(TypedDict):
    patterns: list[str]
    hidden: list[str]  # full paths that the job was not shown
    start: float  # of the job, by the Runner's clock
    end: float | None
    max_files: int
    max_bytes: int


class Matches(TypedDict):
    files: Files
    left_out: dict[str, list[str]]  # by reason
    unmatched: list[str]  # patterns


class Surroundings(TypedDict):
    """What a copy of recorded code needs besides its files. The paths are relative."""

    code_folders: list[str]  # that hold its files
    folders: list[str]  # the others that were at its top
    links: dict[str, str]  # to make, with their targets
    written: list[str]  # what the job is known to write, which gets no link
    hidden: list[str]  # what the job is not shown
    recorded_at: float  # by the Runner's clock


class Interpreter(TypedDict):
    path: str
    packages: dict[str, str]  # their versions, by name
    editable: list[str]  # the folders from which it imports packages that lie outside it


class Peek(TypedDict):
    """A small file that untrusted code may have made."""

    found: Literal["text", "nothing", "unusable"]
    text: str  # the file's, or why it is unusable


class Answer(TypedDict):
    """The result of a short command."""

    exit_code: int
    stdout: str
    stderr: str


def job_tmp_path(data_dir: str, execution_id: str) -> str:
    """A job's temporary folder, which exists only while the job runs."""
    return f"{data_dir}/executions/{execution_id}/tmp"


def whole_log_path(data_dir: str, execution_id: str) -> str:
    return f"{data_dir}/executions/{execution_id}/{WHOLE_LOG}"


def live_log_path(data_dir: str, execution_id: str) -> str:
    """The end of a job's output while it runs, with its unfinished line."""
    return f"{data_dir}/executions/{execution_id}/log"


def curves_path(data_dir: str, execution_id: str) -> str:
    return f"{data_dir}/executions/{execution_id}/curves"


def stage_path(data_dir: str, stage: str) -> str:
    return f"{data_dir}/stages/{stage}"


def tree_path(data_dir: str, stage: str, tree: str) -> str:
    return f"{stage_path(data_dir, stage)}/trees/{tree}"


def scratch_path(data_dir: str, stage: str, scratch: str) -> str:
    return f"{stage_path(data_dir, stage)}/scratch/{scratch}"


def result_path(data_dir: str, stage: str, scratch: str) -> str:
    return f"{scratch_path(data_dir, stage, scratch)}/result.json"


def outputs_path(data_dir: str, stage: str, scratch: str) -> str:
    return f"{scratch_path(data_dir, stage, scratch)}/outputs"


def scorer_scratch(scratch: str) -> str:
    return f"{scratch}-score"


def workspace_path(data_dir: str, session: str) -> str:
    return f"{data_dir}/workspaces/{session}"


def environments_path(data_dir: str) -> str:
    return f"{data_dir}/scientific-envs"


def bubblewrap_prefix(data_dir: str) -> str:
    return f"{data_dir}/programs/bubblewrap"
