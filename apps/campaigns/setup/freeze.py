"""Build the Plan: every setting of a campaign, fixed at its start."""

import itertools
import re
from pathlib import Path

from apps.accounts.users import Caller
from apps.campaigns.arguments import StartArguments
from apps.campaigns.rules import commands, declared, guards
from apps.campaigns.rules.plan import RULES_VERSION, InPlace, Metric, Outputs, Placement, Plan, Service
from apps.campaigns.setup import environment, lint
from apps.campaigns.setup.material import Material, fixed_paths
from apps.campaigns.setup.material import cache_dirs as cache_dirs_of
from apps.errors import Invalid
from apps.ledger import evidence
from apps.projects import selection
from apps.projects.models import Session
from apps.projects.storage import snapshot, workspace
from apps.projects.storage.snapshot import Manifest
from apps.runners import transport
from apps.runners.models import LOCAL
from apps.runners.running import isolation, placement

DEFAULT_PAIRS = 60
DEFAULT_TIMEOUT_SECONDS = 900
DEFAULT_OUTPUT_RTOL = 1e-9
MAX_SCRIPT_BYTES, MAX_NAMED_PROGRAMS = 2**16, 20
_PROGRAM = re.compile(rb"(?<![\w./}-])/(?:[\w.+@-]{1,255}/){1,20}bin/[\w.+-]{1,255}")
RESULT_FLAGS = {"pytest-benchmark": "--benchmark-json={result}", "google-benchmark": "--benchmark_out={result}"}


def freeze(caller: Caller, session: Session, given: StartArguments, material: Material) -> Plan:
    runners = list(dict.fromkeys(selection.reach(caller, session, name) for name in given.runner))
    argv = _commands(given, material)
    words = [*(word for words in argv.values() for word in words), *_programs_named_in(material.protocol or {})]
    placements = [_place(caller, session, runner, given, words) for runner in runners]
    local = next((one for one in placements if one.runner == LOCAL), None)
    for name, other in itertools.product(given.input, placements[1:]):
        if other.inputs[name].sha256 != placements[0].inputs[name].sha256:
            where = " and on ".join(map(transport.name_of, (runners[0], other.runner)))
            raise Invalid("invalid_input", f"The input {name} is not the same on {where}.")
    for what, hidden in {"holdout": material.holdout, "answers": material.answers}.items():
        if hidden and local:
            declared.require_no_input(what, Path(hidden.source), [known.path for known in local.inputs.values()])
    cache_dirs = cache_dirs_of(given)
    if clash := [cache for cache in cache_dirs if material.baseline.keys() & set(map(str, Path(cache).parents))]:
        raise Invalid("invalid_path", f"The cache folder {clash[0]} would lie within a declared file.")
    used = [] if caller.at_console else [str(material.repo)]
    if used and local:
        used += [*local.visible_paths, *(known.path for known in local.inputs.values())]

    third = 20 * given.max_minutes  # of the whole time, in seconds: what a default may take of a short campaign
    timeout = given.evaluation_timeout_seconds or min(DEFAULT_TIMEOUT_SECONDS, third)
    reserve = timeout if 2 * timeout <= 3 * third else third
    plan = Plan(
        **given.model_dump(include={"rounds", "round_mode", "max_minutes", "on_crash", "scope", "quality_key"}),
        **given.model_dump(include={"warmups", "repetitions", "pairing", "allow_setup_cost"}),
        **given.model_dump(include={"gpus", "shared", "network"}),
        rules_version=RULES_VERSION,
        repo=str(material.repo),
        include=material.include,
        baseline_sha256=snapshot.store(material.baseline),
        protocol_sha256=snapshot.store(material.protocol or {}),
        task_sha256=None if material.task is None else evidence.store(material.task),
        measure_command=argv["measure"],
        quality_command=argv.get("quality"),
        build_command=argv.get("build"),
        cache_dirs=cache_dirs,
        metric=_metric(given),
        guards=[guards.parse(text) for text in given.guard],
        score_command=argv.get("score"),
        answers=material.answers,
        gate=given.min_improvement_pct or given.min_improvement,
        max_pairs=given.max_pairs or DEFAULT_PAIRS,
        evaluation_timeout_seconds=timeout,
        final_reserve_seconds=reserve if given.final_reserve_seconds is None else given.final_reserve_seconds,
        knowledge=given.knowledge == "on",
        condition=given.condition or "",
        **dict(placements[0]),
        other_runners=placements[1:],
        granted_paths=[path for path in used if workspace.is_granted(session, Path(path))],
        outputs=_outputs(given),
        holdout=material.holdout,
        service=_service(given, argv),
        isolated_judge=material.isolated_judge,
        in_place=material.in_place and InPlace(baseline_command=argv["baseline"]),
        origin=material.origin,
        agent=given.agent or "",
        model=given.model or "",
        exclude=given.exclude,
        fixed=material.fixed,
        fixed_paths=fixed_paths(material.baseline, material.fixed),
        empty_folders=material.empty_folders,
        left_out=material.left_out,
        builds_afresh=material.builds_afresh,
        checkout=material.checkout,
        history_sha256=snapshot.store(material.history) if material.history else None,
    )
    plan.warnings = lint.warnings(
        plan, material.protocol or {}, lambda path: plan.runner == LOCAL and workspace.may_name(caller, session, path)
    )
    return plan


def _programs_named_in(protocol: Manifest) -> list[str]:
    """The programs that the protocol's scripts name by their full paths, which the sandbox must show too."""
    scripts = (evidence.read(entry.sha256) for entry in protocol.values() if entry.size <= MAX_SCRIPT_BYTES)
    return sorted({path.decode() for script in scripts for path in _PROGRAM.findall(script)})[:MAX_NAMED_PROGRAMS]


def _place(caller: Caller, session: Session, runner: str, given: StartArguments, words: list[str]) -> Placement:
    isolation.admit(caller, runner)
    placement.needs(runner, 0, given.gpus)
    runtime = environment.fix(caller, session, runner, given, words)
    return Placement(
        runner=runner,
        prefix=runtime.prefix.path,
        revision_id=runtime.prefix.revision and runtime.prefix.revision.id,
        python=runtime.python,
        env=runtime.env,
        inputs=environment.fingerprint_inputs(caller, session, runner, given.input),
        visible_paths=runtime.visible,
    )


def _commands(given: StartArguments, material: Material) -> dict[str, list[str]]:
    named = {
        "measure": given.measure_command,
        "quality": given.quality_command or ([] if material.needs_quality else None),
        "build": given.build_command or None,
        "service": given.service_command or None,
        "score": given.score_command or None,
        "baseline": material.in_place.baseline_command if material.in_place else None,
    }
    argv = {name: commands.split(command, f"{name} command") for name, command in named.items() if command is not None}
    for name, words in argv.items():
        if given.metric_format and name in ("measure", "baseline") and "result" not in commands.placeholders(words):
            argv[name] = [*words, RESULT_FLAGS[given.metric_format]]
        for placeholder in sorted(commands.placeholders(words)):
            if why := _why_unavailable(placeholder, name, given, material):
                raise Invalid("invalid_command", f"The {name} command uses {{{placeholder}}}, but {why}.")
    if "service" in argv and "port" not in commands.placeholders(argv["service"]):
        raise Invalid("invalid_command", "The service command must use {port}, which is where it is to listen.")
    for name in ("measure", "score") if "score" in argv else ():
        if "outputs" not in commands.placeholders(argv[name]):
            message = (
                f"The {name} command must use {{outputs}}: the folder in which the outputs pass to the score command."
            )
            raise Invalid("invalid_command", message)
    return argv


def _why_unavailable(placeholder: str, command: str, given: StartArguments, material: Material) -> str:
    judges = command in ("measure", "quality", "score")
    has_service = given.service_command and command not in ("build", "score")
    lacks = {
        "no input has that name": placeholder.startswith("input:") and placeholder[6:] not in given.input,
        "two commands have no copies": placeholder in ("candidate", "baseline") and material.in_place,
        "no protocol folder is given": placeholder == "protocol" and material.protocol is None,
        "no holdout is given": placeholder == "holdout" and not material.holdout,
        "only the measure, quality and score commands get the holdout": placeholder == "holdout" and not judges,
        "only the score command sees the answers": placeholder == "answers" and command != "score",
        "no answers are given": placeholder == "answers" and not material.answers,
        "it sees no code of either side": placeholder in ("candidate", "baseline") and command == "score",
        "outputs pass only from the measure command to a score command": (
            placeholder == "outputs" and not (given.score_command and command in ("measure", "score"))
        ),
        "no service runs beside it": placeholder == "port" and not has_service,
        "its clients write the results": placeholder == "result" and command == "service",
    }
    return next((why for why, applies in lacks.items() if applies), "")


def _metric(given: StartArguments) -> Metric:
    return Metric(
        key=given.metric_key or given.metric_format,
        unit=(given.metric_unit or "") if given.metric_key else "s",
        direction=given.direction or "minimize",
        scale=given.metric_scale,
        clock=given.metric_clock,
        format="pattern" if "*" in (given.metric_key or "") else given.metric_format,
    )


def _outputs(given: StartArguments) -> Outputs | None:
    rtol = DEFAULT_OUTPUT_RTOL if given.output_rtol is None else given.output_rtol
    return Outputs(key=given.output_key, rtol=rtol, atol=given.output_atol or 0) if given.output_key else None


def _service(given: StartArguments, argv: dict[str, list[str]]) -> Service | None:
    if not given.service_ready_url:
        return None
    return Service(
        command=argv["service"], ready_url=given.service_ready_url, ready_seconds=given.service_ready_seconds
    )
