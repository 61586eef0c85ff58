"""What can be asked of a campaign. The CLI's flags, the MCP tools, the REST bodies and the form all come from here."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from apps.campaigns.decision import MIN_PAIRS
from apps.campaigns.rules import guards, units
from apps.knowledge.arguments import SearchArguments
from apps.schemas import MAX_SENT_FILES, AnySpelling, Arguments, Inputs, Line, PathText, Text, Variables, as_list

MAX_PAIRS = 1000
MAX_PATCH_CHARACTERS = 2**23
_READY_URL = re.compile(r"http://(127\.0\.0\.1|localhost):\{port\}(/[!-~]*)?")


def _on_or_off(value: Any) -> Any:
    return ("on" if value else "off") if isinstance(value, bool) else value


def _guard_entries(value: Any) -> Any:
    """KEY:LIMIT entries, or a table. TOML drops the plus of a number, so it is put back."""
    if not isinstance(value, dict):
        return as_list(value)
    return [f"{key}:{f'{limit:+}' if type(limit) in (int, float) else limit}" for key, limit in value.items()]


def _readable_guards(entries: list[str]) -> list[str]:
    for entry in entries:
        guards.parse(entry)
    return entries


Guards = Annotated[list[Line], Field(max_length=100), BeforeValidator(_guard_entries), AfterValidator(_readable_guards)]
PairingChoice = Annotated[Literal["auto", "concurrent", "serial"], AnySpelling]
Filled = Annotated[Text, StringConstraints(min_length=1)]
Paths = Annotated[list[PathText], Field(max_length=1000), BeforeValidator(as_list)]
Reason = Annotated[Text, StringConstraints(strip_whitespace=True, max_length=4000)]
Command = Filled | list[Text]
Names = Annotated[list[Line], Field(min_length=1, max_length=32), BeforeValidator(as_list)]
RoundNumber = Annotated[int, Field(ge=0, le=10**6)]
Tokens = Annotated[int, Field(ge=0, le=10**15)]


def _about(text: str, default: Any = ..., **limits: Any) -> Any:
    return Field(default, description=text, **limits)


def _refuse(conflicts: dict[str, object]) -> None:
    for message, applies in conflicts.items():
        if applies:
            raise ValueError(message)


class _Subject(Arguments):
    directory: PathText | None = _about("Where the campaign's records go: a new folder outside the repo.", None)
    name: Line | None = _about("What to call it (its folder's name, or the repo's).", None)
    repo: PathText = _about("The project's folder.")
    include: Paths = _about("The repo's files or folders that may change. Only these are copied.")
    exclude: Paths = _about("A path or a pattern to leave out, besides what Git ignores.", [])
    fixed: Paths = _about("A path or a pattern, such as tests, that no candidate can change. !PATH frees one.", [])
    protocol: PathText | None = _about("The folder of the measure and quality scripts: {protocol}.", None)
    instructions: PathText | None = _about("A file that describes the task; kept as TASK.md.", None)


class _Commands(Arguments):
    measure_command: Command = _about("Runs the workload once. With a metric key it writes JSON to {result}.")
    quality_command: Command = _about(
        'Checks the outputs: by its exit code, or by writing {"passed": true} to {result}.'
    )
    build_command: Command | None = _about("Runs once in each side's copy; what it adds stays.", None)


class Measuring(Arguments):
    """The metric and its sampling."""

    metric_key: Line | None = _about(
        "Dotted path of the metric in the result; a * matches several workloads. Without it, we time the process.", None
    )
    metric_format: Annotated[Literal["pytest-benchmark", "google-benchmark"] | None, AnySpelling] = _about(
        "Instead of a key: the measure command is such a suite. The goal is its times' geometric mean.", None
    )
    metric_unit: Line | None = _about("Its unit. A time or a rate is checked against our own clock.", None)
    metric_clock: Annotated[Literal["wall", "cpu"], AnySpelling] = _about(
        "With cpu, the reported time is CPU time, so pairs can be concurrent.", "wall"
    )
    direction: Annotated[Literal["maximize", "minimize"] | None, AnySpelling] = _about(
        "Required with a metric key.", None
    )
    metric_scale: Annotated[Literal["ratio", "difference"], AnySpelling] = _about(
        "Use difference for an accuracy or a reward: gains are in its unit.", "ratio"
    )
    quality_key: Line = _about("Dotted path of the boolean in the quality result.", "passed")
    min_improvement_pct: float = _about("The gate on the ratio scale, in per cent.", 0, ge=0, le=1e6)
    min_improvement: float = _about("The gate on the difference scale, in the metric's unit.", 0, ge=0, le=1e300)
    guard: Guards = _about("KEY:LIMIT, such as peak_memory:+10% or accuracy:-0.01. Beyond it is a FAIL.", [])
    pairing: PairingChoice = _about("With concurrent, both sides share one core, which cancels noise.", "auto")
    network: bool = _about("Let the measure and quality steps reach the network.", False)
    warmups: int = _about("Runs of each side that are not counted.", 1, ge=0, le=100)
    max_pairs: int | None = _about("The most pairs that the sequential test takes (60).", None, le=MAX_PAIRS)
    repetitions: int | None = _about(
        "Instead: exactly this many pairs, compared by medians, with no significance.", None, ge=1, le=MAX_PAIRS
    )
    evaluation_timeout_seconds: float | None = _about("The time of one measurement (900).", None, gt=0, le=3e7)
    allow_setup_cost: bool = _about("Take the script's word: only warn when our clock cannot confirm a gain.", False)
    output_key: Line | None = _about("Dotted path of outputs in the result, on which a timed pair must agree.", None)
    output_rtol: float | None = _about("The relative tolerance of their numbers (1e-9).", None, ge=0, le=1e6)
    output_atol: float | None = _about("The absolute tolerance of their numbers (0).", None, ge=0, le=1e300)

    @property
    def is_timed(self) -> bool:
        """Whether the metric is a time or a rate."""
        return not self.metric_key or bool(
            units.timing_of(self.metric_key, self.metric_unit or "", self.direction or "")
        )

    @model_validator(mode="after")
    def _metric_agrees(self) -> Self:
        ratio, reported = self.metric_scale == "ratio", self.metric_key or self.metric_format
        _refuse(
            {
                "Give {metric_key} or {metric_format}, not both": self.metric_key and self.metric_format,
                "With {metric_format} the metric is a time, so {direction} cannot be maximize": (
                    self.metric_format and self.direction == "maximize"
                ),
                "The goal of several workloads is their geometric mean, so {metric_scale} must be ratio": (
                    not ratio and (self.metric_format or "*" in (self.metric_key or ""))
                ),
                "{metric_key} needs {direction}: is more better (maximize), or less (minimize)": (
                    self.metric_key and not self.direction
                ),
                "Without {metric_key} the metric is wall-clock time, so {direction} cannot be maximize": (
                    not self.metric_key and self.direction == "maximize"
                ),
                "{metric_clock} cpu is for a time or a rate, so give its {metric_unit}, such as ms or items/s": (
                    self.metric_clock == "cpu" and not self.is_timed
                ),
                "{pairing} concurrent needs our own clock, or a reported CPU time with {metric_clock} cpu": (
                    self.pairing == "concurrent" and reported and self.metric_clock != "cpu"
                ),
                "Give {max_pairs} or {repetitions}, not both": self.max_pairs is not None and self.repetitions,
                f"{{max_pairs}} must be at least {MIN_PAIRS}, to show any gain; for fewer use {{repetitions}}": (
                    self.max_pairs is not None and self.max_pairs < MIN_PAIRS
                ),
                "{min_improvement} is for {metric_scale} difference; use {min_improvement_pct}": (
                    ratio and self.min_improvement
                ),
                "With {metric_scale} difference, the gate is {min_improvement}, not {min_improvement_pct}": (
                    not ratio and self.min_improvement_pct
                ),
                "{min_improvement_pct} must be below 100 for a metric that is minimised": (
                    self.direction != "maximize" and self.min_improvement_pct >= 100
                ),
                "{output_rtol} and {output_atol} need {output_key}": (
                    not self.output_key and (self.output_rtol, self.output_atol) != (None, None)
                ),
            }
        )
        return self


class _Surroundings(Arguments):
    python: PathText | None = _about("The interpreter given as {python} (the environment's, or the Runner's).", None)
    session: Line | None = _about("The Session's id (your default one).", None)
    environment: PathText | None = _about("A managed environment's name, or the path of a prefix on the Runner.", None)
    request_id: Line | None = _about("Makes it safe to send this again.", None)


class Placing(_Surroundings):
    """Where it is measured."""

    runner: Line = _about("Where it runs: one of the Session's Runners.", "local")


class Conditions(Arguments):
    """What may differ between campaigns that are compared."""

    knowledge: Annotated[Literal["on", "off"], AnySpelling, BeforeValidator(_on_or_off)] = _about(
        "Whether it may search the Project's library.", "on"
    )
    condition: Line | None = _about("A label for comparing campaigns.", None)
    agent: Line | None = _about("A label: the agent that makes the candidates. Known for our own agents.", None)
    model: Line | None = _about("A label: that agent's model.", None)


class Settings(_Surroundings, Conditions, Measuring, _Subject):
    """All of a campaign's settings but its three commands."""

    runner: Names = _about("The Session's Runners to use (local). The final runs on the first.", ["local"])
    scope: Reason = _about("What the checks really cover. The report shows it.", "")
    rounds: int = _about("The number of rounds.", 10, ge=1, le=1000)
    round_mode: Annotated[Literal["up_to", "exact"], AnySpelling] = _about(
        "With exact, all rounds must be used.", "up_to"
    )
    max_minutes: float = _about("The whole campaign's time.", 240, gt=0, le=366 * 24 * 60)
    final_reserve_seconds: float | None = _about("Kept from the rounds (one evaluation's time).", None, ge=0, le=3e7)
    on_crash: Annotated[Literal["block", "fail"], AnySpelling] = _about(
        "With fail, a candidate's crash or time-out uses the round and blocks nothing.", "block"
    )
    holdout: PathText | None = _about("A folder of hidden cases: {holdout} in the final, and empty before.", None)
    answers: PathText | None = _about("A folder of labels, which only the score command sees, as {answers}.", None)
    score_command: Command | None = _about(
        "Writes the metric to {result}, from the folder {outputs} that the measure command filled.", None
    )
    service_command: Command | None = _about("Starts one side's server on {port}, for each step.", None)
    service_ready_url: Line | None = _about("Answers 2xx once it is up: http://127.0.0.1:{port}/...", None)
    service_ready_seconds: float = _about("How long it may take to be ready.", 300, gt=0, le=3e7)
    env: Variables = _about("NAME=VALUE, in an otherwise clean environment.", {})
    input: Inputs = _about(
        "NAME=PATH of data or weights on the Runner: read-only, fingerprinted, and given as {input:NAME}.", {}
    )
    cache_dir: Paths = _about("A folder in each side's copy that is kept between its steps.", [])
    gpus: int = _about("How many GPUs a measurement gets.", 0, ge=0, le=1000)
    shared: bool = _about("Measure beside other work, with only the GPUs kept for it.", False)

    @model_validator(mode="after")
    def _agree(self) -> Self:
        _refuse(
            {
                "{include} must name at least one file or folder": not self.include,
                "{final_reserve_seconds} leaves no time for rounds within {max_minutes}": (
                    (self.final_reserve_seconds or 0) >= 60 * self.max_minutes
                ),
                "{answers} are only shown to a {score_command}, so give one": self.answers and not self.score_command,
                "{score_command} needs the {metric_key} under which it writes the metric": (
                    self.score_command and not self.metric_key
                ),
                "In the final the candidate can read the {holdout}, and so any labels in it. Keep only inputs there, "
                "put the labels in {answers}, and work out the metric in a {score_command}": (
                    self.holdout and not self.is_timed and not self.score_command
                ),
                "A service, or work on GPUs, cannot share one core, so {pairing} cannot be concurrent": (
                    self.pairing == "concurrent" and (self.service_command or self.gpus)
                ),
                "Give {service_command} and {service_ready_url} together": (
                    bool(self.service_command) != bool(self.service_ready_url)
                ),
                "{service_ready_url} must be http://127.0.0.1:{{port}} or http://localhost:{{port}}, with any path": (
                    self.service_ready_url and not _READY_URL.fullmatch(self.service_ready_url)
                ),
            }
        )
        return self


class StartArguments(Settings, _Commands):
    pass


class _OwnCommands(Arguments):
    test: Command = _about("Runs the project's tests, which pass by exiting with 0.")
    bench: Command = _about("Runs the workload once. We time it.")
    build: Command | None = _about("Builds the project, once for each side. It may be a chain with &&.", None)


class OptimizeArguments(Settings, _OwnCommands):
    repo: PathText = _about("The project's folder.", ".")
    include: Paths = _about("A file or a folder to copy (all that Git would commit).", ["."])
    on_crash: Annotated[Literal["block", "fail"], AnySpelling] = _about(
        "With block, a candidate's crash or time-out uses no round, and blocks the campaign.", "fail"
    )


class _TwoSides(Arguments):
    baseline_command: Command | None = _about(
        "Runs the old way once. No shell runs it; {python}, {seed} and {result} work.", None
    )
    candidate_command: Command | None = _about("Runs the new way once.", None)
    validation_command: Command | None = _about(
        'Checks the candidate: by its exit code, or by writing {"passed": true} to {result}.', None
    )
    baseline_ref: Line | None = _about("Instead of two commands: the old code's Git ref.", None)
    candidate_ref: Line | None = _about("The new code's ref (the work tree).", None)
    bench: Command | None = _about("With refs: the workload, as the baseline has it.", None)
    test: Command | None = _about("With refs: the candidate's tests.", None)
    build: Command | None = _about("With refs: builds each side.", None)
    cwd: PathText = _about("The folder that they run in.", ".")

    @model_validator(mode="after")
    def _commands_or_refs(self) -> Self:
        by_ref = self.baseline_ref or self.candidate_ref or self.bench or self.test or self.build
        by_command = self.baseline_command is not None or self.candidate_command is not None
        _refuse(
            {
                "Give two commands, or else {baseline_ref} and {bench}, but not both": by_ref and by_command,
                "Comparing refs needs {baseline_ref} and {bench}": by_ref and not (self.baseline_ref and self.bench),
                "Give {baseline_command} and {candidate_command}, or else {baseline_ref} and {bench}": (
                    not by_ref and None in (self.baseline_command, self.candidate_command)
                ),
                "Give {test} or {validation_command}, not both": self.test and self.validation_command,
            }
        )
        return self


class RunArguments(Measuring, _TwoSides):
    name: Line | None = _about("What to call it.", None)
    env: Variables = _about("NAME=VALUE, in an otherwise clean environment.", {})
    python: PathText | None = _about("The interpreter given as {python}.", None)
    session: Line | None = _about("The Session's id (your default one).", None)
    request_id: Line | None = _about("Makes it safe to send this again.", None)


class AutoArguments(Arguments):
    agent: Names = _about("The name of one of the Project's agent profiles.")
    agents: int | None = _about("How many work at once, taking the profiles in turn (one of each).", None, ge=1, le=32)
    instructions: Text = _about("Anything more that the agent should know.", "")
    request_id: Line | None = _about("Makes it safe to send this again.", None)

    @model_validator(mode="after")
    def _all_are_used(self) -> Self:
        _refuse({"{agents} is fewer than the profiles in {agent}": self.agents and self.agents < len(self.agent)})
        return self


class ConfigSource(Arguments, extra="ignore"):
    config: PathText | None = _about("A TOML file with the same keys. What is given beside it wins.", None)
    session: Line | None = None


class StartWithConfig(StartArguments, ConfigSource, extra="forbid"):
    """With `config`, the required fields may come from that file."""


class Usage(Arguments, extra="ignore"):
    input_tokens: Tokens
    output_tokens: Tokens
    cached_input_tokens: Tokens | None = None


class RoundArguments(Arguments):
    hypothesis: Reason = _about("What was changed, and why it should help.", "")
    candidate: PathText | None = _about("The folder to take the declared files from (the repo).", None)
    files: dict[PathText, str | None] | None = _about(
        "Instead of a folder: path to text, laid over the parent. null deletes a file.",
        None,
        max_length=MAX_SENT_FILES,
    )
    patch: Annotated[str, Field(max_length=MAX_PATCH_CHARACTERS)] | None = _about(
        "Instead: a Git diff against the parent.", None
    )
    ref: Line | None = _about("Instead: a Git ref of the repo.", None)
    parent: RoundNumber | None = _about("The round that it builds on, or 0 for the baseline (the best).", None)
    again: bool = _about("Measure it even if its files have been measured.", False)
    usage: Usage | None = _about("The tokens spent since the last round.", None)
    request_id: Line | None = _about("Makes it safe to send this again.", None)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.candidate, self.files, self.patch, self.ref)) > 1:
            raise ValueError("Give only one of {candidate}, {files}, {patch} and {ref}")
        return self


class FinalArguments(Arguments):
    reason: Reason = _about("Why the search ends here. Required unless the round mode is exact.", "")
    round: RoundNumber | None = _about("A round that passed, to measure in place of the best.", None)
    usage: Usage | None = _about("The tokens of the whole conversation.", None)
    request_id: Line | None = _about("Makes it safe to send this again.", None)


class CheckArguments(Arguments):
    runner: Line | None = _about("One of the campaign's Runners (the first).", None)
    request_id: Line | None = _about("Makes it safe to send this again.", None)


class ProfileArguments(Arguments):
    round: RoundNumber | None = _about("The round to profile, or 0 for the baseline (the best).", None)
    profiler: Annotated[Literal["auto", "py-spy", "perf"], AnySpelling] = _about(
        "With auto, py-spy for Python and perf for the rest.", "auto"
    )
    request_id: Line | None = _about("Makes it safe to send this again.", None)


class ExportArguments(Arguments):
    round: RoundNumber | None = _about("Another round than the best. It is not proved.", None)


class PatchArguments(ExportArguments):
    against: RoundNumber = _about("The round that the patch applies to (the baseline).", 0)


class BranchArguments(ExportArguments):
    branch: Line = _about("The new branch's name.")


class KnowledgeArguments(SearchArguments):
    context_bytes: int = _about("The most bytes of text. A passage has up to 1,200.", ge=1, le=2**16)


class ResumeArguments(Arguments):
    reason: Annotated[Reason, StringConstraints(min_length=1)] = _about("What was wrong, and what was done about it.")
    confirm_cleanup: bool = _about("You have checked that nothing of the lost attempt still runs.", False)


class ScaffoldArguments(Arguments):
    directory: PathText = _about("A new folder for the starter project and protocol.")
    session: Line | None = _about("The Session's id (your default one).", None)
