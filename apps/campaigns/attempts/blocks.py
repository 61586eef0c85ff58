"""Translate between the rules and the Runner: orders into a block to run, and its records into saved steps."""

import dataclasses
from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet

from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.campaigns.attempts import step_files
from apps.campaigns.models import Attempt
from apps.campaigns.rules import commands, declared, orders
from apps.campaigns.rules.measuring import pairing
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Kind, Order, Phase, SavedBlock, SavedStep, Side
from apps.ledger import evidence
from apps.projects.models import GrantedRoot
from apps.projects.storage import sandboxes, snapshot
from apps.runners import transport
from apps.runners.daemon import wire
from apps.runners.daemon.execution import results
from apps.runners.models import LOCAL, Execution
from apps.runners.running import logs

# Names of one length: the size of the environment shifts the stack, which alone can change a timing.
TREES = {Side.BASELINE: "side-0", Side.CANDIDATE: "side-1", Side.BEST: "side-2", Side.BROKEN: "side-3"}
PROTOCOL, SITE, HOLDOUT, ANSWERS, HISTORY, TOOLS = "protocol", "site", "holdout", "answers", "history", "tools"
HOME = ".sciencediscovery-home"  # in a side's copy, where its build's downloads must outlive the build
TAIL_CHARACTERS, TAIL_OF_A_BUILD = 700, 2000


def compose(attempt: Attempt, wanted: list[Order], reading: Reading) -> wire.Block:
    plan = attempt.plan
    machine = transport.machine(plan.runner)
    sides = {Side.BASELINE, *(order.side for order in wanted)}
    trees = {TREES[side]: _tree(attempt, side) for side in sorted(sides)}
    trees[PROTOCOL] = wire.Tree(manifest=plan.protocol_sha256, changes={}, keep=[])
    trees[SITE] = wire.Tree(manifest=snapshot.store(step_files.site()), changes={}, keep=[])
    if plan.history_sha256:
        # Without this lock, `git describe --dirty` would rewrite the index.
        locked = {"index.lock": list(snapshot.Entry.store(b""))}
        trees[HISTORY] = wire.Tree(manifest=plan.history_sha256, changes={**locked}, keep=[])
    if attempt.kind == Kind.PROFILE:
        trees[TOOLS] = wire.Tree(manifest=snapshot.store(step_files.profilers(plan.runner)), changes={}, keep=[])
    if plan.holdout:
        cases = plan.holdout.sha256 if attempt.kind == Kind.FINAL else snapshot.store({})
        trees[HOLDOUT] = wire.Tree(manifest=cases, changes={}, keep=[])
    if plan.answers:
        trees[ANSWERS] = wire.Tree(manifest=plan.answers.sha256, changes={}, keep=[])
    block = wire.Block(
        stage=attempt.id,
        trees=trees,
        # HOME is the step's scratch space, which would hide what `pip install --user` installed.
        env={"PYTHONUSERBASE": f"{machine['account_home']}/.local", **plan.env},
        steps=[_step(attempt, order, machine["data_dir"]) for order in wanted],
        time_limit=reading.seconds_left,
        gpus=plan.gpus,
        shared=plan.shared,
        sandbox=_sandbox(attempt) if attempt.facts.sandboxed else None,
    )
    if plan.in_place:
        block["cwd"], block["keep_apart"] = plan.repo, attempt.facts.keep_apart
    if pairing.holds_one_core(reading, wanted, machine_has_gpus=bool(machine["gpus"])):
        block["cpus"] = 1
    if wanted[0].concurrent:
        for step in block["steps"][::2]:
            step["beside_next"] = True
    return block


def executions_of(attempt: Attempt) -> QuerySet[Execution]:
    return Execution.objects.filter(owner=attempt.id).order_by("id")


def saved(plan: Plan, execution: Execution) -> SavedBlock:
    """An Execution's records as the rules read them, with the end of the log of each step that may have failed."""
    record = describe(execution)
    block = from_record(record, evidence.read)
    # The Runner ends a block at a step, or a concurrent pair, that goes wrong. But it knows nothing of outputs.
    lacking = [index for index, step in enumerate(block.steps) if _lacks_outputs(plan, step)][:1]
    for wrong in {*lacking, *range(len(block.steps))[-2 if block.orders[0].concurrent else -1 :]}:
        block.steps[wrong] = dataclasses.replace(block.steps[wrong], log_tail=_log_tail(record["steps"][wrong]))
    return block


def from_record(record: dict[str, Any], read_result: Callable[[str], bytes]) -> SavedBlock:
    """Parse one block of execution.json. `read_result` takes a result's hash."""
    wanted = [Order.from_label(label) for label in (*record["steps"], *record["unrun"])]
    steps = [
        SavedStep(
            order=order,
            exit_code=step["exit_code"],
            seconds=step["seconds"],
            result=read_result(step["result"]) if step["result"] else None,
            result_problem=step["result_problem"],
            changed=tuple(locate(path)[1] for path in step["changed"]),
            changed_by=None if step["changed_by"] is None else wanted[step["changed_by"]],
            usage=step.get("usage"),
        )
        for order, step in zip(wanted, record["steps"], strict=False)
    ]
    return SavedBlock(wanted, steps, record["ending"])


def locate(tree_path: str) -> tuple[Side, str]:
    """The side and the display name of a Runner's path. A file in none of the sides' trees counts as the baseline's."""
    tree, _, path = tree_path.partition("/")
    side = next((side for side, name in TREES.items() if name == tree), None)
    return side or Side.BASELINE, f"{side or tree}'s {path}"


def describe(execution: Execution) -> dict[str, Any]:
    """An Execution as one block of execution.json."""
    planned = execution.block["steps"]
    steps = [
        {
            "name": row.name,
            **planned[row.index]["label"],
            "argv": planned[row.index]["argv"],
            "started_at": row.started_at.isoformat(),
            "seconds": row.seconds,
            "usage": row.usage,
            "exit_code": row.exit_code,
            "changed": row.changed,
            "changed_by": row.changed_by,
            "result_problem": row.result_problem,
            "result": row.result_id,
            "stdout": row.stdout_id,
            "stderr": row.stderr_id,
        }
        for row in execution.steps.all()
    ]
    unrun = [step["label"] for step in planned[len(steps) :]]
    return {
        "id": execution.id,
        "runner": execution.runner,
        "revision": execution.revision_id,
        "ending": execution.ending,
        "steps": steps,
        "unrun": unrun,
    }


def _lacks_outputs(plan: Plan, step: SavedStep) -> bool:
    try:
        if plan.outputs and step.order.phase.measures:
            results.output_of(step.result, plan.outputs.key)
    except results.Unusable:
        return True
    return False


def _log_tail(step: dict[str, Any]) -> str:
    size = TAIL_OF_A_BUILD if step["phase"] == Phase.BUILD else TAIL_CHARACTERS  # a compiler's first error comes early
    tails = [logs.stored(step[stream]).strip()[-size:] for stream in ("stdout", "stderr")]
    return "\n".join(filter(None, tails))


def _tree(attempt: Attempt, side: Side) -> wire.Tree:
    plan, rival = attempt.plan, attempt.facts.rival
    changes = {}
    if side is Side.BEST and rival:
        changes = Attempt.objects.get(pk=rival.attempt_id).changes
    elif side is (Side.BROKEN if attempt.kind == Kind.CHECK else Side.CANDIDATE):
        changes = attempt.changes
    if plan.history_sha256:
        changes = changes | {".git": snapshot.Entry.store(f"gitdir: ../{HISTORY}\n".encode())}
    tree = wire.Tree(manifest=plan.baseline_sha256, changes=changes, keep=plan.cache_dirs, folders=plan.empty_folders)
    if _keeps_its_build(attempt):
        baseline, whole = snapshot.load(plan.baseline_sha256) if plan.fixed_paths else {}, set(plan.fixed_paths)
        tree["fixed"] = snapshot.store({path: baseline[path] for path in baseline if declared.covers(whole, path)})
        tree["folders"] = [*plan.empty_folders, HOME]
    return tree


def _keeps_its_build(attempt: Attempt) -> bool:
    """Whether the build may rewrite sources, and later steps may disturb its output, which is then put back."""
    return bool(attempt.plan.build_command) and attempt.facts.rules_version > 1


def _step(attempt: Attempt, order: Order, data_dir: str) -> wire.Step:
    plan, tree = attempt.plan, TREES[order.side]

    def path(name: str) -> str:
        return wire.tree_path(data_dir, attempt.id, name)

    measure = plan.in_place.baseline_command if plan.in_place and order.side is Side.BASELINE else plan.measure_command
    command = {
        Phase.BUILD: plan.build_command,
        Phase.COMPILE: ["{python}", "-I", "-m", "compileall", "-qq", "{candidate}"],
        Phase.QUALITY: plan.quality_command,
    }.get(order.phase) or measure

    def importing(name: str) -> dict[str, str]:
        """See in_step/sitecustomize.py. A protocol's scripts have the copy's top before the standard library too."""
        search = ":".join(
            filter(None, [path(SITE), path(name) if plan.has_protocol else "", plan.env.get("PYTHONPATH")])
        )
        variables = {"PYTHONPATH": search, "SCIENCEDISCOVERY_REPO": plan.repo, "SCIENCEDISCOVERY_COPY": path(name)}
        return {} if plan.in_place else variables

    scratch = f"{order.phase}-{order.number}-{tree}"
    values = {
        "python": plan.python,
        "protocol": path(PROTOCOL),
        "candidate": path(tree),
        "baseline": path(TREES[Side.BASELINE]),
        "result": wire.result_path(data_dir, attempt.id, scratch),
        "seed": str(order.seed),
        "holdout": path(HOLDOUT),
        "answers": path(ANSWERS),
        "outputs": wire.outputs_path(data_dir, attempt.id, scratch),
        "port": wire.PORT,
        **{f"input:{name}": given.path for name, given in plan.inputs.items()},
    }
    reads = [name for name in (SITE, PROTOCOL, TREES[Side.BASELINE]) if name != tree]
    reads += [HISTORY] if plan.history_sha256 else []
    builds = order.phase in (Phase.BUILD, Phase.COMPILE)
    step = wire.Step(
        name=order.name,
        label=dataclasses.asdict(order),
        argv=commands.fill(command, values),
        env=importing(tree) | _variables(attempt, order),
        tree=tree,
        scratch=scratch,
        reads=[*reads, HOLDOUT] if plan.holdout and not builds else reads,
        builds=builds,
        optional=order.phase is Phase.COMPILE,  # a file that does not compile may never be imported
        expect=orders.expectation(plan, attempt.facts, order.phase),
        offline=not (builds or plan.network) and attempt.facts.rules_version > 1,
    )
    if _keeps_its_build(attempt):
        step["restores"] = not builds
        step["env"]["HOME"] = plan.env.get("HOME", f"{path(tree)}/{HOME}")
    if order.phase is Phase.PROFILE:
        profiler = [plan.python, "-I", f"{path(TOOLS)}/profiler.py", values["result"], attempt.facts.profiler]
        own_result = {
            "result": f"{values['result']}.workload",
            "outputs": wire.scratch_path(data_dir, attempt.id, scratch),
        }
        step["argv"] = [*profiler, f"{path(TOOLS)}/py-spy", "--", *commands.fill(command, values | own_result)]
        step["reads"] = [*step["reads"], TOOLS]
    if order.phase.measures and plan.metric.format == "pytest-benchmark":
        step["raw_timings"] = True
    if order.phase.measures and plan.score_command:
        result = wire.result_path(data_dir, attempt.id, wire.scorer_scratch(scratch))
        step["scorer"] = wire.Scorer(
            argv=commands.fill(plan.score_command, values | {"result": result}),
            env={"PYTHONPATH": ":".join(filter(None, [path(SITE), plan.env.get("PYTHONPATH")]))},
            tree=PROTOCOL,
            reads=[SITE, PROTOCOL, *([HOLDOUT] if plan.holdout else []), *([ANSWERS] if plan.answers else [])],
            # An editable install would lead it to the candidate's files in the repo.
            gaps=[f"{plan.repo}/{name}".removesuffix("/.") for name in plan.include] if plan.runner == LOCAL else [],
        )
    if (service := plan.service) and not builds:
        argv = commands.fill(service.command, values)
        step["service"] = wire.Service(
            argv=argv, env=step["env"], reads=reads, ready_url=service.ready_url, ready_seconds=service.ready_seconds
        )
        # The server can write to its own copy, and so plant a module there for the client that judges it.
        step["env"] = step["env"] | importing(TREES[Side.BASELINE])
        if {"-m", "-c"} & set(command):  # with which Python imports from the working directory
            step["service"]["client_tree"] = TREES[Side.BASELINE]
    return step


def _variables(attempt: Attempt, order: Order) -> dict[str, str]:
    """The environment variables that we add to a step, except those that the plan sets."""
    plan, variables = attempt.plan, {}
    if order.phase is Phase.WARMUP or not order.phase.measures:  # it would slow a timed step that prints much
        variables["PYTHONUNBUFFERED"] = "1"  # so that a step that is killed has not lost its last lines
    if order.phase.measures:
        variables["PYTHONHASHSEED"] = str(order.seed)  # the layout of dicts alone can move a time by 6%
    if order.phase.measures and plan.metric.clock == "cpu":
        variables["SCIENCEDISCOVERY_CLOCK"] = "cpu" if order.concurrent else "wall"
    if order.phase is Phase.WARMUP and pairing.may_share(plan, attempt.facts):
        # Once NumPy is imported, OpenBLAS's idle threads spin for a while, which would look like work on other cores.
        variables["OPENBLAS_THREAD_TIMEOUT"] = "4"
    return {name: value for name, value in variables.items() if name not in plan.env}


def _sandbox(attempt: Attempt) -> wire.Sandbox:
    """The attempt's sandbox. An attempt that one of our agents submitted is limited to that agent's file scope."""
    campaign, plan, user = attempt.campaign, attempt.plan, attempt.created_by
    folders = list(GrantedRoot.objects.filter(project=campaign.stream).values_list("path", flat=True))
    gaps, in_place = [campaign.directory], [plan.repo] if plan.in_place else []
    task = Task.objects.filter(awaited__target_id=attempt.id, profile__isnull=False).first()
    if task:
        folders = scope.roots(task)
        gaps += scope.other_directories(task, [*folders, *in_place])
    return sandboxes.build(
        campaign.session,
        plan.runner,
        folders=[*folders, *in_place],
        gaps=gaps,
        shown=[*plan.visible_paths, *(given.path for given in plan.inputs.values())],
        # The attempt may have come through one of the user's agent tokens, which are not told what the machine holds.
        may_confirm=user.is_staff and not task and not user.tokens.filter(project=campaign.stream).exists(),
    )
