"""Pick where the next candidate is written from, and pass its score up the tree."""

import math
from datetime import datetime, timedelta

from django.utils import timezone
from pydantic import Field

from apps.errors import Conflict, Forbidden, Unavailable
from apps.ids import new_id
from apps.methods.contract.checking import invalid
from apps.methods.contract.internagent import Config, Operator, RecordEvaluation, SelectSearchContext, TaskManifest
from apps.methods.execution import jobs
from apps.methods.internagent.evaluation import task_named
from apps.methods.internagent.records import Baseline, Branch, Candidate, Context, Idea
from apps.methods.models import Job
from apps.methods.protocol.call import Call
from apps.methods.rules import tree
from apps.schemas import Document

MAX_BRANCHES = 100
SHOWN = 20  # of the ancestors, and of the steps on the way down


class Point(Document):
    """A candidate, or with no id the baseline."""

    candidate_id: str | None
    branch_id: str | None = None
    source_artifact_id: str
    state: str
    score: float | None
    visits: int | None = None
    value: float | None = None


class Selected(Document):
    context_id: str
    lease_until: datetime
    task_manifest_id: str
    operator: Operator
    parameters: dict[str, float]
    explanation: str
    path: list[tree.Step] = Field(description="The way down, with each child's visits, value and bonus.")
    parent: Point
    ancestors: list[Point] = Field(description="From the parent's parent up to the baseline.")
    references: list[Point] = Field(description="To learn from. No score ever travels along these.")


class Recorded(Document):
    candidate_id: str
    state: str
    score: float | None
    reward: float | None
    updated: list[Point] = Field(description="The candidate and its ancestors.")
    best_of_branch: bool


def select_search_context(call: Call, arguments: SelectSearchContext) -> Selected:
    scope, config, operator = call.scope, call.scope.config_as(Config), arguments.operator
    idea = Idea.get(scope, arguments.idea_id)
    task = task_named(call, task_id := idea.task_manifest_id or "")
    baseline = Baseline.get(scope, task_id)
    if baseline.score is None:
        raise Unavailable(
            "not_ready", f"Not ready: the baseline of {task_id} has no score. evaluate_baseline comes first."
        )
    branch = _branch(call, arguments.branch_id, task_id)
    members = {candidate.id: candidate for candidate in Candidate.all(scope, branch.id)}
    nodes = [tree.Node(c.id, c.parent_id, c.visits, c.total_reward) for c in members.values() if c.state != "unscored"]
    path = [] if operator == "multi_branch" else tree.select(nodes, config.search.exploration)
    parent_id = path[-1].candidate_id if path else None
    lineage = _lineage(parent_id, members)
    references = _references(call, operator, task, branch, [one for one in members.values() if one.id != parent_id])
    context = Context(
        id=new_id("ctx"),
        actor=call.actor,
        idea_id=idea.id,
        branch_id=branch.id,
        task_manifest_id=task_id,
        operator=operator,
        parent_id=parent_id,
        reference_ids=[reference.id for reference in references],
        lease_until=timezone.now() + timedelta(minutes=config.lease_minutes),
    )
    context.save(scope)
    root = Point(
        candidate_id=None, source_artifact_id=baseline.source_artifact_id, state="scored", score=baseline.score
    )
    parent, *ancestors = [*map(point, lineage[:SHOWN]), root]
    return Selected(
        context_id=context.id,
        lease_until=context.lease_until,
        task_manifest_id=task_id,
        operator=operator,
        parameters=config.search.camel(),
        explanation=_explain(path),
        path=path[-SHOWN:],
        parent=parent,
        ancestors=ancestors,
        references=[point(reference) for reference in references],
    )


def record_evaluation(call: Call, arguments: RecordEvaluation) -> Recorded:
    scope, candidate = call.scope, Candidate.get(call.scope, arguments.candidate_id)
    job = jobs.get_job(scope, arguments.job_receipt_id)
    if candidate.actor != call.actor:
        raise Forbidden("not_yours", f"That candidate is {candidate.actor}'s.")
    if job.id != candidate.job_id:
        raise invalid("jobReceiptId", f"must be the receipt of the candidate's own job, {candidate.job_id}")
    if job.receipt is None:
        raise Conflict("job_not_ended", f"The job is {job.state}. Ask get_job until it has ended.")
    if candidate.state != "submitted":
        raise Conflict("already_recorded", f"It is recorded already, as {candidate.state}.")
    receipt, task, reward = jobs.receipt_of(job), task_named(call, candidate.task_manifest_id), None
    call.show(job.receipt)
    if job.state == Job.State.SUCCEEDED:
        candidate.state, candidate.score = "scored", receipt["result"]["score"]
    else:
        candidate.state = "failed" if receipt["error"]["blame"] == "work" else "unscored"
    lineage = [candidate]
    if candidate.state != "unscored":
        baseline = Baseline.get(scope, candidate.task_manifest_id)
        reward = tree.reward(candidate.score, baseline.score or 0, task.direction)
        lineage += _lineage(candidate.parent_id, {one.id: one for one in Candidate.all(scope, candidate.branch_id)})
    for one in lineage:
        if reward is not None:
            one.visits, one.total_reward = one.visits + 1, one.total_reward + reward
        one.save(scope)
    branch = Branch.get(scope, candidate.branch_id)
    if best := merit(task, candidate.score) > merit(task, branch.best_score):
        branch.best_candidate_id, branch.best_score = candidate.id, candidate.score
        branch.save(scope)
    return Recorded(
        candidate_id=candidate.id,
        state=candidate.state,
        score=candidate.score,
        reward=reward,
        updated=[point(one) for one in lineage[:SHOWN]],
        best_of_branch=best,
    )


def merit(task: TaskManifest, score: float | None) -> float:
    return -math.inf if score is None else score if task.direction == "maximize" else -score


def point(candidate: Candidate) -> Point:
    same = candidate.model_dump(include={"branch_id", "source_artifact_id", "state", "score", "visits"})
    value = candidate.total_reward / candidate.visits if candidate.visits else None
    return Point(candidate_id=candidate.id, value=value, **same)


def _lineage(start: str | None, members: dict[str, Candidate]) -> list[Candidate]:
    return [members[key] for key in tree.ancestry(start, {key: one.parent_id for key, one in members.items()})]


def _branch(call: Call, name: str, task_id: str) -> Branch:
    branch = Branch.find(call.scope, name)
    if branch is None:
        if len(name) > 100 or Branch.count(call.scope) >= MAX_BRANCHES:
            raise invalid("branchId", f"a scope may have {MAX_BRANCHES} branches, with names of up to 100 characters")
        branch = Branch(id=name, actor=call.actor, task_manifest_id=task_id)
        branch.save(call.scope)
    if branch.actor != call.actor:
        raise Forbidden("not_yours", f"The branch {name} is {branch.actor}'s. Name another.")
    if branch.task_manifest_id != task_id:
        raise invalid("branchId", f"that branch is for the task {branch.task_manifest_id}, and the idea for {task_id}")
    return branch


def _references(
    call: Call, operator: Operator, task: TaskManifest, branch: Branch, own: list[Candidate]
) -> list[Candidate]:
    count = call.scope.config_as(Config).search.references
    if operator == "primary":
        return []
    if operator == "intra_branch":  # the branch's latest tries, failures too
        return [one for one in own if one.state in ("scored", "failed")][-count:]
    scored = [other for other in Branch.all(call.scope, branch.task_manifest_id) if other.best_candidate_id]
    if operator == "cross_branch":
        scored = [other for other in scored if other.id != branch.id]
    if len(scored) < (1 if operator == "cross_branch" else 2):
        needs = "another branch" if operator == "cross_branch" else "two branches"
        raise Unavailable(
            "not_ready", f"Not ready: {operator} needs a recorded score in {needs}. Use primary meanwhile."
        )
    best = [str(other.best_candidate_id) for other in sorted(scored, key=lambda other: -merit(task, other.best_score))]
    return list(Candidate.in_order(call.scope, best[:count]).values())


def _explain(path: list[tree.Step]) -> str:
    if not path:
        return "The best candidates of several branches are merged into a new child of the baseline."
    last, hops = path[-1], len(path) - 1
    way = f"From the baseline, the child with the highest value plus bonus was followed {hops} times. " if hops else ""
    why = "has room for another" if last.children < last.children_allowed else "none of those has been scored yet"
    return (
        f"{way}{last.candidate_id or 'The baseline'} is expanded: with {last.visits} visits in this branch it may have "
        f"{last.children_allowed} children, has {last.children}, and {why}."
    )
