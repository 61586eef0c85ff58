"""Raven: its operations, and what its operator declares."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictInt, StringConstraints

from apps.methods.contract import common
from apps.methods.contract.assignments import by_node
from apps.methods.contract.config import Key, Program, Remembering
from apps.methods.contract.terms import DEPENDING, Ids, MaybeIds, Method, Name, Operation, Read, Shape, Short, Write
from apps.schemas import AnySpelling, Arguments, Text

SPECIALISTS = ("specialist_a", "specialist_b")
ROLES = ("Research", "Code", "Design", "Oncall")
SpecialistName = Literal["specialist_a", "specialist_b"]
Role = Annotated[Literal["Research", "Code", "Design", "Oncall"], AnySpelling]
HostMode = Annotated[Literal["limited-batch", "strict-host"], AnySpelling]
Verdict = Literal["complete", "incomplete", "unavailable", "invalid"]


class Tool(Program):
    description: Annotated[Text, StringConstraints(min_length=1, max_length=2000)]


class Specialist(Arguments):
    roles: list[Role] = Field(min_length=1, max_length=4)
    tools: dict[Key, Tool] = Field({}, max_length=50)


class Config(Remembering):
    mode: HostMode = "limited-batch"
    specialists: dict[SpecialistName, Specialist] = {}


class HostNode(Shape):
    instead = dict.fromkeys(DEPENDING, "dependsOn")

    id: Name
    task: Short
    role: Role | None = Field(None, description="Any of the roster. It gives either specialist that role's tools.")
    depends_on: list[Name] = Field([], max_length=20)
    skills: Any = Field(None, description="Unsupported.")
    mcp: Any = Field(None, description="Unsupported.")


class HostGraph(Shape):
    """One batch. A node keeps its id, its task and its attempts in every later one, which may depend on it."""

    instead = dict.fromkeys(("edges", *DEPENDING), "each node's dependsOn")

    nodes: list[HostNode] = Field(min_length=1, max_length=100)
    mode: HostMode | None = None


class Assignment(Shape):
    actor: SpecialistName
    instance_id: Name | None = Field(None, description="The specialist's one id for the whole batch.")
    role: Role | None = Field(None, description="In place of the node's own.")


class GetRoster(Read):
    """The specialists with their roles and tools, the roles that nobody has, and what is unsupported."""


class RecordHostPlan(Write):
    """Store a graph as a new batch. Nothing is scheduled."""

    graph: HostGraph
    assignments: Annotated[dict[Name, Assignment], by_node(SPECIALISTS)] = Field(
        description="From a node's id to its specialist. Nodes that are not ready may be left out."
    )


class GetNode(Read):
    """A node's attempt, instance and epoch, and the results of it and its dependencies that you may see."""

    node_id: Short


class SpecialistStep(Write):
    """Queue one of your tools as a job, for a node whose dependencies are judged complete."""

    node_id: Short
    instance_id: Short = Field(description="Your one id for the whole batch. You may keep it in the next.")
    operation: Short = Field(description="A tool of the node's role, or with no role one of yours: see get_roster.")
    payload: dict[str, Any]


class NodeResult(Shape):
    summary: Short
    evidence_ids: MaybeIds = []


class RecordNodeResult(Write):
    """End an attempt with a result, which is hidden until it is judged complete."""

    node_id: Short
    result: NodeResult


class RecordVerdict(Write):
    """Judge an attempt. Any verdict but complete allows a continuation, twice in the node's life."""

    node_id: Short
    verdict: Verdict = Field(
        description="incomplete: work is left. unavailable: it could not be done or judged. invalid: it is wrong."
    )
    evidence_ids: Ids
    rationale: Short


class NewStint(Shape):
    round: Annotated[StrictInt, Field(ge=0, le=10**9)]
    stop_reason: Short
    lesson: Short | None = Field(None, description="Kept as a procedure, in the SPM store.")
    successor_graph: HostGraph | None = Field(None, description="Only recorded: record_host_plan begins it.")
    transition: Literal["stop", "new_batch", "continue", "replan"] | None = Field(
        None, description="The last two are unsupported."
    )
    auto_advance: StrictBool = Field(False, description="Unsupported.")


class RecordStint(Write):
    """Record a round with the budget that it used, why it stopped, and any graph to follow."""

    stint: NewStint
    evidence_ids: Ids


METHOD = Method(
    id="raven-host",
    title="Raven",
    prefix="SCIENCEEVOLVE_RAVEN",
    actors=("main", "preflight", *SPECIALISTS, "judge", "audit"),
    config=Config,
    backend="raven.backend.Raven",
    operations=(
        *common.EVERYWHERE,
        common.export_evidence(*SPECIALISTS, "judge", "audit"),
        common.retrieve_memory("main", *SPECIALISTS),
        Operation(GetRoster, "raven.roster", ("main", "preflight", *SPECIALISTS, "audit")),
        Operation(RecordHostPlan, "raven.batches", ("main",)),
        Operation(GetNode, "raven.nodes", (*SPECIALISTS, "judge", "audit")),
        Operation(SpecialistStep, "raven.nodes", SPECIALISTS),
        Operation(RecordNodeResult, "raven.nodes", SPECIALISTS),
        Operation(RecordVerdict, "raven.nodes", ("judge",)),
        Operation(RecordStint, "raven.batches", ("main",)),
    ),
)
