"""The Host's graphs, each a batch of its own, and its stints."""

from functools import partial
from typing import Literal

from apps.errors import Conflict
from apps.ledger import evidence
from apps.methods.contract.checking import invalid
from apps.methods.contract.raven import Assignment, HostNode, RecordHostPlan, RecordStint
from apps.methods.execution import jobs
from apps.methods.models import Scope
from apps.methods.protocol.call import Call
from apps.methods.raven import instances
from apps.methods.raven.records import Batch, Node, Stint
from apps.methods.raven.roster import require_limited, tools_for, unsupported
from apps.methods.retrieval import memory
from apps.methods.rules import graphs
from apps.schemas import Document


class Planned(Document):
    batch: int
    recorded_as: Literal["new_batch"] = "new_batch"
    graph_artifact_id: str
    attempts_used: dict[str, int]


class Stinted(Document):
    stint_id: str
    budget: jobs.Budget
    successor_started: Literal[False] = False


def record_host_plan(call: Call, arguments: RecordHostPlan) -> Planned:
    scope, graph = call.scope, arguments.graph
    require_limited(call, graph.mode)
    if any(node.skills or node.mcp for node in graph.nodes):
        raise unsupported("per-node Skills or MCP")
    ids = [node.id for node in graph.nodes]
    edges = [(earlier, node.id) for node in graph.nodes for earlier in node.depends_on]
    needs = graphs.check(ids, edges, arguments.assignments, partial(_needs_if_complete, scope))
    if busy := [name for name, node in nodes_of(scope).items() if node.state in ("working", "provisional")]:
        raise unsupported(f"replacing the graph while work is in flight. Have these judged first: {', '.join(busy)}")
    number, assigned = Batch.count(scope) + 1, {name: one.as_sent() for name, one in arguments.assignments.items()}
    artifact = call.keep("host-graph", {"batch": number, **graph.as_sent(), "assignments": assigned}, f"batch-{number}")
    batch = Batch(id=artifact.subject, number=number, artifact_id=artifact.id, nodes=list(needs))
    for assignment in arguments.assignments.values():
        if assignment.instance_id:
            instances.bind(scope, batch, assignment.actor, assignment.instance_id)
    nodes = []
    for given in graph.nodes:
        nodes.append(_node(call, given, arguments.assignments.get(given.id), needs[given.id], batch))
        nodes[-1].save(scope)
    batch.save(scope)
    return Planned(batch=number, graph_artifact_id=artifact.id, attempts_used={node.id: node.attempt for node in nodes})


def record_stint(call: Call, arguments: RecordStint) -> Stinted:
    stint, batch = arguments.stint, Batch.last(call.scope)
    require_limited(call)
    if stint.auto_advance:
        raise unsupported("stints that advance by themselves")
    if stint.transition in ("continue", "replan"):
        raise unsupported(f"an online {stint.transition}. A batch that is run again is a new_batch")
    key, number = f"stint-{Stint.count(call.scope) + 1}", batch.number if batch else None
    cited, spent = call.cite_all(arguments.evidence_ids), jobs.budget(call.scope)
    kept = {"stint": stint.as_sent(), "budget": spent.camel(), "evidence": cited, "batch": number}
    artifact, reason = call.keep("stint", kept, key), stint.stop_reason[:300]
    Stint(id=key, round=stint.round, batch=number, stop_reason=reason, artifact_id=artifact.id).save(call.scope)
    if stint.lesson:
        memory.save(call, "SPM", stint.lesson, cited)
    return Stinted(stint_id=key, budget=spent)


def nodes_of(scope: Scope) -> dict[str, Node]:
    """The nodes of the current batch, in its order."""
    batch = Batch.last(scope)
    return Node.in_order(scope, batch.nodes if batch else [])


def _needs_if_complete(scope: Scope, node_id: str) -> list[str] | None:
    node = Node.find(scope, node_id)
    return node.depends_on if node and node.state == "complete" else None


def _node(call: Call, given: HostNode, assignment: Assignment | None, needs: list[str], batch: Batch) -> Node:
    actor, role = (assignment.actor, assignment.role or given.role) if assignment else (None, given.role)
    if actor:
        tools_for(call.scope, actor, role)  # refuses a role that the roster lacks
    node, task = Node.find(call.scope, given.id), evidence.digest(given.task.casefold().split())
    # Another name must not buy the same work more attempts.
    namesakes = [] if node and node.task_sha256 == task else Node.all(call.scope, task)
    if tried := next((other for other in namesakes if other.attempt and other.state != "complete"), None):
        raise Conflict("node_renamed", f"{given.id} has the task of {tried.id}, which has used attempts. Keep that id.")
    planned = {"task": given.task, "task_sha256": task, "role": role, "depends_on": needs, "actor": actor}
    planned["instance_id"] = batch.instances.get(actor or "")
    if node is None:
        return Node(id=given.id, epoch=batch.number, **planned)
    if node.attempt and node.task_sha256 != task:
        raise invalid(
            "graph.nodes", f"{node.id!r} has been attempted, so its task cannot change. Give new work a new id"
        )
    if node.state == "complete":
        if node.depends_on != needs:
            raise invalid("graph.nodes", f"{node.id!r} is complete, so what it depends on cannot change")
        return node.model_copy(update={"epoch": batch.number})
    return node.model_copy(update=planned | {"epoch": batch.number})
