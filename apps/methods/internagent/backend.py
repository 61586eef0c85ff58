from typing import Any

from pydantic import Field

from apps.errors import Invalid
from apps.methods.backend import Backend
from apps.methods.contract.internagent import Config
from apps.methods.execution.jobs import Conclusion, StageResult
from apps.methods.internagent import evaluation, flow, pictures
from apps.methods.internagent.records import Baseline, Branch, Candidate, Edge, Flow, Idea, Node, Objective
from apps.methods.models import Job, Scope
from apps.methods.protocol.call import Call
from apps.methods.retrieval import memory
from apps.schemas import Document

LISTED = 50
SHOWN_CHARACTERS = 400


class TaskEntry(Document):
    task_manifest_id: str
    description: str
    baseline_artifact_id: str
    source_name: str
    file_artifact_ids: dict[str, str] = Field(description="Of the first 20 files that a candidate runs with.")
    metric: str
    direction: str
    digests: dict[str, str]


class Capabilities(Document):
    tasks: list[TaskEntry]
    repeat_plans: dict[str, list[int]]
    literature: list[str]
    embeddings: memory.Embeddings
    search: dict[str, float]
    lease_minutes: float


class Graph(Document):
    version: int
    artifact_id: str
    nodes: list[Node] = Field(description="With their texts cut short, and without their leases' ids.")
    edges: list[Edge]
    ready: list[str]


class State(Document):
    graph: Graph | None
    objective: Objective | None
    idea_count: int
    ideas: list[Idea] = Field(description="The newest 50.")
    baselines: list[Baseline]
    branches: list[Branch]
    candidate_count: int
    candidates: list[Candidate] = Field(description="The newest 50.")
    memories: dict[str, int]


class InternAgent(Backend):
    template = "methods/internagent.html"
    departures = (
        "Stock workflows pick up new FlowGraph nodes only at the planner's next batch, not as soon as they are ready.",
        "A flow result is accepted when it is committed under its lease. It need cite nothing, and nobody judges it.",
    )

    def prepare(self, call: Call) -> None:
        memory.save_declared(call)
        for name, task in call.scope.config_as(Config).tasks.items():
            entry = call.scope.manifest.get(task.baseline)
            if entry is None:
                raise Invalid(
                    "invalid_file", f"The baseline of {name} must be one file, and {task.baseline} is a folder."
                )
            if task.source_name in call.scope.files_at(*task.run.files):
                raise Invalid(
                    "invalid_file", f"The run files of {name} hold {task.source_name}, the candidate's own name."
                )
            artifact = call.adopt("baseline", entry.sha256, entry.size, f"baseline:{name}")
            Baseline(id=name, source_artifact_id=artifact.id).save(call.scope)

    def capabilities(self, call: Call) -> Capabilities:
        config, baselines, tasks = call.scope.config_as(Config), {one.id: one for one in Baseline.all(call.scope)}, []
        for name, task in config.tasks.items():
            files = list(call.scope.files_at(*task.run.files).items())[:20]
            file_ids = {path: call.adopt("task-file", e.sha256, e.size, path[:300]).id for path, e in files}
            tasks.append(
                TaskEntry(
                    **task.model_dump(include={"description", "source_name", "metric", "direction"}),
                    task_manifest_id=name,
                    baseline_artifact_id=baselines[name].source_artifact_id,
                    file_artifact_ids=file_ids,
                    digests=evaluation.digests(call, task),
                )
            )
        return Capabilities(
            tasks=tasks,
            repeat_plans={name: plan.seeds for name, plan in config.repeat_plans.items()},
            literature=config.literature,
            embeddings=memory.embeddings(),
            search=config.search.camel(),
            lease_minutes=config.lease_minutes,
        )

    def state(self, call: Call) -> State:
        scope, graph = call.scope, None
        if current := Flow.find(scope, flow.CURRENT):
            nodes = flow.nodes_of(scope)
            shown = [_in_brief(node) for node in nodes.values()]
            graph = Graph(
                version=current.version,
                artifact_id=current.artifact_id,
                nodes=shown,
                edges=current.edges,
                ready=flow.ready(nodes),
            )
        return State(
            graph=graph,
            objective=Objective.last(scope),
            idea_count=Idea.count(scope),
            ideas=Idea.newest(scope, LISTED),
            baselines=Baseline.all(scope),
            branches=Branch.all(scope),
            candidate_count=Candidate.count(scope),
            candidates=Candidate.newest(scope, LISTED),
            memories=memory.sizes(call),
        )

    def conclude(self, call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
        return evaluation.conclude(call, job, stages)

    def job_ended(self, call: Call, job: Job, conclusion: Conclusion | None) -> None:
        evaluation.job_ended(call, job, conclusion)

    def page(self, scope: Scope) -> dict[str, Any]:
        return {"flow": pictures.flow_graph(scope), "searches": pictures.searches(scope)}


def _in_brief(node: Node) -> Node:
    summary = node.summary and node.summary[:SHOWN_CHARACTERS]
    return node.model_copy(update={"task": node.task[:SHOWN_CHARACTERS], "summary": summary, "lease_id": None})
