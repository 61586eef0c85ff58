"""InternAgent 1.5: its operations, and what its operator declares."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from apps.methods.contract import common
from apps.methods.contract.assignments import by_node
from apps.methods.contract.config import File, Key, Program, Reading, Remembering
from apps.methods.contract.terms import (
    DEPENDING,
    Ids,
    Long,
    MaybeIds,
    MemoryType,
    Method,
    Name,
    Operation,
    Read,
    Shape,
    Short,
    Write,
)
from apps.schemas import AnySpelling, Arguments, Line, Text

RESEARCHERS, OPTIMISERS = ("research_a", "research_b"), ("optimizer_a", "optimizer_b")
_THINKERS = ("preflight", "flow_planner", *RESEARCHERS, "generation")
Researcher = Literal["research_a", "research_b"]
Operator = Literal["primary", "intra_branch", "cross_branch", "multi_branch"]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class TaskManifest(Arguments):
    description: Annotated[Text, StringConstraints(max_length=4000)]
    baseline: File
    source_name: Key = "candidate.py"
    run: Program
    score: Program
    metric: Line
    direction: Annotated[Literal["minimize", "maximize"], AnySpelling]
    seed: Seed = 0

    @model_validator(mode="after")
    def _scorer_is_not_given_away(self) -> Self:
        for path in sorted({*self.score.files} - {*self.run.files}):
            if folder := next((folder for folder in self.run.files if path.startswith(f"{folder}/")), None):
                raise ValueError(
                    f"the scorer's {path} lies in {folder}, which candidates get. "
                    "Move it out, or name it in run.files too if they may read it"
                )
        return self


class RepeatPlan(Arguments):
    seeds: list[Seed] = Field(min_length=1, max_length=50)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice")
        return self


class Search(Arguments):
    exploration: float = Field(0.7, ge=0, le=100)
    references: int = Field(3, ge=2, le=10)


class Config(Remembering, Reading):
    tasks: dict[Key, TaskManifest] = Field({}, max_length=20)
    repeat_plans: dict[Key, RepeatPlan] = Field({}, max_length=20)
    search: Search = Field(default_factory=Search)
    lease_minutes: float = Field(60, gt=0, le=10**6)

    def private_paths(self) -> list[str]:
        shown = {path for task in self.tasks.values() for path in (task.baseline, *task.run.files)}
        return sorted({path for task in self.tasks.values() for path in task.score.files} - shown)


class FlowNode(Shape):
    instead = dict.fromkeys(DEPENDING, "the graph's edges")

    id: Name
    type: Literal["search", "solve", "answer"]
    task: Short


class FlowEdge(Shape):
    earlier: Name = Field(alias="from", description="The node that must be accepted first, whatever the type.")
    later: Name = Field(alias="to")
    type: Literal["requires", "provides", "constrains"]
    source: Short | None = Field(None, description="Why the edge is there. By default, the planner.")


class FlowGraph(Shape):
    """The whole graph. A node that stays as it was keeps its lease or its result. Accepted ones may be left out."""

    instead = dict.fromkeys(DEPENDING, "edges")

    nodes: list[FlowNode] = Field(min_length=1, max_length=100)
    edges: list[FlowEdge] = Field([], max_length=500)


class Assignment(Shape):
    actor: Researcher
    instance_id: Name | None = Field(None, description="If given, only this instance may claim the node.")


class PlanFlow(Write):
    """Check and store a new version of the FlowGraph."""

    graph: FlowGraph
    assignments: Annotated[dict[Name, Assignment], by_node(RESEARCHERS)] = Field(
        description="From a node's id to its researcher. Nodes that are not ready may be left out."
    )


class QueryKnowledge(Read):
    """Passages of sources and ideas with their spans, and the paths between them by citation, author and idea."""

    query: Short


class ClaimFlowNode(Write):
    """Lease a node of yours whose dependencies are accepted, and get their results."""

    node_id: Short
    instance_id: Short


class FlowResult(Shape):
    summary: Short
    status: Literal["complete", "failed", "unavailable"] = "complete"
    evidence_ids: MaybeIds = []


class CommitFlowResult(Write):
    """Store a node's result under its lease. A complete one is accepted; any other waits for a new plan."""

    node_id: Short
    lease_id: Short
    result: FlowResult


class NewIdea(Shape):
    title: Short
    source_ids: Ids = Field(description="The sources, flow nodes, memories or other evidence that it rests on.")
    test_plan: Short
    hypothesis: Short | None = None
    task_manifest_id: Short | None = Field(None, description="Needed where the scope has several tasks.")
    parent_idea_ids: MaybeIds = []


class RegisterIdeas(Write):
    """Store ideas, each with its sources and a plan to test it."""

    ideas: list[NewIdea] = Field(min_length=1, max_length=20)


class EvaluateBaseline(Write):
    """Queue a job that scores a task's declared baseline, which is the root of its search."""

    baseline_artifact_id: Short
    task_manifest_id: Short


class SelectSearchContext(Write):
    """Lease the place in the search from which to write one candidate, with the numbers behind the pick."""

    idea_id: Short
    branch_id: Short = Field(description="Your name for it. A new one is yours from then on.")
    operator: Operator


class SubmitCandidate(Write):
    """Store a candidate under its context, and queue a job that scores it."""

    context_id: Short
    source: Long
    task_manifest_id: Short


class RecordEvaluation(Write):
    """Pass the job's score, or its failure, up the candidate's parent edges."""

    candidate_id: Short
    job_receipt_id: Short = Field(description="The `receiptId` that get_job gives once the job has ended.")


class ReevaluateCandidate(Write):
    """Queue a job that scores the same bytes on each seed of a declared plan."""

    candidate_id: Short
    task_manifest_id: Short
    repeat_plan_id: Short


class MemoryRecord(Shape):
    text: Short
    evidence_ids: Ids


class SaveMemory(Write):
    """Add a record, tied to evidence, to one store."""

    memory_type: MemoryType
    record: MemoryRecord


class IdeaLink(Shape):
    tail: Short = Field(alias="from")
    head: Short = Field(alias="to")
    type: Literal["refines", "supports", "contradicts", "combines"]


class NewObjective(Shape):
    text: Short
    prompt: Long | None = Field(None, description="A new version of the prompt. Without it, the last one stays.")
    idea_ids: MaybeIds = []
    links: list[IdeaLink] = Field([], max_length=100, description="Between ideas.")


class UpdateResearchObjective(Write):
    """Store a new version of the objective and the prompt, and link ideas."""

    objective: NewObjective
    evidence_ids: Ids


METHOD = Method(
    id="internagent-1-5",
    title="InternAgent 1.5",
    prefix="SCIENCEEVOLVE_INTERNAGENT",
    actors=("main", *_THINKERS, *OPTIMISERS, "verification", "evolution", "audit"),
    config=Config,
    backend="internagent.backend.InternAgent",
    operations=(
        *common.EVERYWHERE,
        common.export_evidence(*RESEARCHERS, *OPTIMISERS, "verification", "evolution", "audit"),
        common.search_sources(*RESEARCHERS),
        Operation(QueryKnowledge, "internagent.knowledge", (*_THINKERS, "verification", "audit")),
        common.retrieve_memory(*_THINKERS, "evolution", "audit"),
        Operation(PlanFlow, "internagent.flow", ("flow_planner",)),
        Operation(ClaimFlowNode, "internagent.flow", RESEARCHERS),
        Operation(CommitFlowResult, "internagent.flow", RESEARCHERS),
        Operation(RegisterIdeas, "internagent.ideas", ("generation",)),
        Operation(EvaluateBaseline, "internagent.evaluation", ("generation",)),
        Operation(SelectSearchContext, "internagent.search", OPTIMISERS),
        Operation(SubmitCandidate, "internagent.evaluation", OPTIMISERS),
        Operation(RecordEvaluation, "internagent.search", OPTIMISERS),
        Operation(ReevaluateCandidate, "internagent.evaluation", ("verification",)),
        Operation(SaveMemory, "retrieval.memory", (*OPTIMISERS, "evolution")),
        Operation(UpdateResearchObjective, "internagent.ideas", ("evolution",)),
    ),
)
