"""The FlowGraph: plan it, lease its nodes, and accept their results."""

from datetime import datetime, timedelta
from functools import partial

from django.utils import timezone
from pydantic import Field

from apps.errors import Conflict, Forbidden, NotFound
from apps.ids import new_id
from apps.methods.contract.checking import invalid
from apps.methods.contract.internagent import ClaimFlowNode, CommitFlowResult, Config, PlanFlow
from apps.methods.internagent.records import Edge, Flow, Node
from apps.methods.models import Scope
from apps.methods.protocol.call import Call
from apps.methods.rules import graphs
from apps.schemas import Document

CURRENT = "current"


class Planned(Document):
    graph_version: int
    graph_artifact_id: str
    ready: list[str]
    revoked: list[str] = Field(description="The nodes whose leases this plan has ended.")


class Dependency(Document):
    node_id: str
    summary: str | None
    result_artifact_id: str | None


class Claimed(Document):
    node_id: str
    lease_id: str
    lease_until: datetime
    epoch: int
    type: str
    task: str
    dependencies: list[Dependency]


class Committed(Document):
    node_id: str
    state: str
    result_artifact_id: str
    ready: list[str]


def plan_flow(call: Call, arguments: PlanFlow) -> Planned:
    scope, graph = call.scope, arguments.graph
    ids, ties = [node.id for node in graph.nodes], [(edge.earlier, edge.later) for edge in graph.edges]
    needs = graphs.check(ids, ties, arguments.assignments, partial(_needs_if_accepted, scope))
    before = Flow.find(scope, CURRENT)
    known, revoked = Node.by_id(scope, {*ids, *(before.nodes if before else [])}), []
    for given in graph.nodes:
        assigned = arguments.assignments.get(given.id)
        work = {"type": given.type, "task": given.task, "depends_on": needs[given.id]}
        node = Node(
            id=given.id, actor=assigned and assigned.actor, reserved_for=assigned and assigned.instance_id, **work
        )
        if old := known.pop(given.id, None):
            same_work = all(getattr(old, name) == value for name, value in work.items())
            same_assignment = (old.actor, old.reserved_for) == (node.actor, node.reserved_for)
            if old.state == "accepted" and not same_work:
                raise invalid("graph.nodes", f"{old.id!r} is accepted, so it cannot change. Give new work a new id")
            if old.state == "accepted" or (same_work and same_assignment and old.state != "failed"):
                continue
            if same_work and not assigned and old.state != "pending":  # only an assignment ends a lease or a failure
                continue
            node.epoch = old.epoch + 1
            if old.state == "leased":
                revoked.append(node.id)
        node.save(scope)
    for dropped in (node for node in known.values() if node.state == "leased"):
        revoked.append(dropped.id)
        dropped.state, dropped.lease_id, dropped.epoch = "pending", None, dropped.epoch + 1
        dropped.save(scope)

    version = before.version + 1 if before else 1
    since = {(edge.earlier, edge.later, edge.type): edge.graph_version for edge in (before.edges if before else [])}
    sources = {(edge.earlier, edge.later, edge.type): edge.source or call.actor for edge in graph.edges}
    edges = [
        Edge(earlier=key[0], later=key[1], type=key[2], source=source[:200], graph_version=since.get(key, version))
        for key, source in sources.items()
    ]
    edges += [edge for edge in (before.edges if before else []) if edge.later in needs.keys() - set(ids)]
    assignments = {name: assigned.as_sent() for name, assigned in arguments.assignments.items()}
    artifact = call.keep("flow-graph", {"version": version, **graph.as_sent(), "assignments": assignments})
    Flow(id=CURRENT, version=version, artifact_id=artifact.id, nodes=list(needs), edges=edges).save(scope)
    return Planned(graph_version=version, graph_artifact_id=artifact.id, ready=ready(nodes_of(scope)), revoked=revoked)


def claim_flow_node(call: Call, arguments: ClaimFlowNode) -> Claimed:
    nodes = nodes_of(call.scope)
    node = _own(call, nodes, arguments.node_id)
    if node.reserved_for not in (None, arguments.instance_id):
        raise Conflict("stale_instance", f"The current plan gives {node.id} to the instance {node.reserved_for}.")
    if not _is_free(node):
        until = f" until {node.lease_until:%H:%M:%S} UTC" if node.state == "leased" and node.lease_until else ""
        raise Conflict("node_unavailable", f"{node.id} is {node.state}{until}.", state=node.state)
    if unmet := [name for name in node.depends_on if nodes[name].state != "accepted"]:
        raise Conflict("dependencies_unmet", f"{node.id} waits for {', '.join(unmet)} to be accepted.")
    if node.state == "leased":  # its lease has run out
        node.epoch += 1
    node.state, node.lease_id, node.instance_id = "leased", new_id("lease"), arguments.instance_id[:200]
    node.lease_until = timezone.now() + timedelta(minutes=call.scope.config_as(Config).lease_minutes)
    node.save(call.scope)
    return Claimed(
        **node.model_dump(include={"lease_id", "lease_until", "epoch", "type", "task"}),
        node_id=node.id,
        dependencies=[
            Dependency(node_id=name, summary=nodes[name].summary, result_artifact_id=nodes[name].result_artifact_id)
            for name in node.depends_on
        ],
    )


def commit_flow_result(call: Call, arguments: CommitFlowResult) -> Committed:
    """Store a node's result. An expired lease still counts, as long as nobody has claimed the node since."""
    nodes, result = nodes_of(call.scope), arguments.result
    node = _own(call, nodes, arguments.node_id)
    if (node.state, node.lease_id) != ("leased", arguments.lease_id):
        raise Conflict(
            "stale_lease", f"That is not the lease of {node.id}, which is {node.state} in epoch {node.epoch}."
        )
    cited = call.cite_all(result.evidence_ids)
    kept = {"nodeId": node.id, "epoch": node.epoch, "instanceId": node.instance_id, "result": result.as_sent()}
    node.result_artifact_id = call.keep("flow-result", kept | {"evidence": cited}, node.id).id
    node.state = "accepted" if result.status == "complete" else "failed"
    node.summary, node.lease_id = result.summary, None
    node.save(call.scope)
    return Committed(node_id=node.id, state=node.state, result_artifact_id=node.result_artifact_id, ready=ready(nodes))


def nodes_of(scope: Scope) -> dict[str, Node]:
    """The nodes of the current graph, in its order."""
    flow = Flow.find(scope, CURRENT)
    return Node.in_order(scope, flow.nodes if flow else [])


def ready(nodes: dict[str, Node]) -> list[str]:
    accepted = {name for name, node in nodes.items() if node.state == "accepted"}
    return [name for name, node in nodes.items() if _is_free(node) and accepted.issuperset(node.depends_on)]


def _needs_if_accepted(scope: Scope, node_id: str) -> list[str] | None:
    node = Node.find(scope, node_id)
    return node.depends_on if node and node.state == "accepted" else None


def _is_free(node: Node) -> bool:
    expired = node.lease_until is not None and node.lease_until < timezone.now()
    return node.state == "pending" or (node.state == "leased" and expired)


def _own(call: Call, nodes: dict[str, Node], node_id: str) -> Node:
    if node_id not in nodes:
        raise NotFound("node_not_found", f"The current graph has no node {node_id[:100]!r}. get_state lists them.")
    if nodes[node_id].actor != call.actor:
        raise Forbidden("not_assigned", f"The current plan gives {node_id} to {nodes[node_id].actor or 'nobody'}.")
    return nodes[node_id]
