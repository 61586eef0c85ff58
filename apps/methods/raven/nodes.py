"""Work on a node: its tools' jobs, its result, and the judge's verdict."""

import re
from typing import Literal

from pydantic import Field

from apps.errors import Conflict, Forbidden, NotFound, Unavailable
from apps.ledger import evidence
from apps.methods.contract.raven import GetNode, RecordNodeResult, RecordVerdict, SpecialistStep
from apps.methods.execution import jobs
from apps.methods.execution.jobs import IN, Queued, Stage, StageResult
from apps.methods.models import Job
from apps.methods.protocol.call import OPEN, Call, citation
from apps.methods.raven import instances, roster
from apps.methods.raven.batches import nodes_of
from apps.methods.raven.records import MAX_ATTEMPTS, Batch, Judged, Node
from apps.methods.retrieval import memory
from apps.projects.storage.snapshot import Manifest
from apps.schemas import Document

PAYLOAD = "payload.json"
MAX_STEPS = 100  # in one attempt


class Output(Document):
    node_id: str
    state: str
    visible: bool = Field(description="To you.")
    result_artifact_id: str | None
    summary: str | None


class NodeReport(Output):
    task: str
    actor: str | None
    role: str | None
    attempt: int
    attempts_left: int
    instance_id: str | None
    epoch: int
    job_ids: list[str]
    verdicts: list[Judged]
    dependencies: list[Output]


class Stepped(Queued):
    attempt: int


class Provisional(Document):
    node_id: str
    attempt: int
    result_artifact_id: str


class Decided(Document):
    node_id: str
    state: str
    verdict_artifact_id: str
    continuation: Literal["not_needed", "allowed", "refused"]
    attempts_left: int


def get_node(call: Call, arguments: GetNode) -> NodeReport:
    node = Node.get(call.scope, arguments.node_id)
    earlier = Node.by_id(call.scope, node.depends_on).values()
    return NodeReport(
        **dict(_output(call, node)),
        **node.model_dump(include={"task", "actor", "role", "attempt", "instance_id", "epoch", "job_ids", "verdicts"}),
        attempts_left=MAX_ATTEMPTS - node.attempt,
        dependencies=[_output(call, other, judged_only=True) for other in earlier],
    )


def specialist_step(call: Call, arguments: SpecialistStep) -> Stepped:
    nodes = nodes_of(call.scope)
    node = _begin(call, nodes, arguments.node_id)
    tools = roster.tools_for(call.scope, call.actor, node.role)
    if (tool := tools.get(arguments.operation)) is None:
        names = ", ".join(tools) or "none"
        raise Unavailable("not_configured", f"The node's role has no such tool. Yours for this node are: {names}.")
    if len(node.job_ids) >= MAX_STEPS:
        raise Conflict("too_many_steps", f"An attempt may take {MAX_STEPS} steps. Record its result.")
    batch = Batch.last(call.scope)
    assert batch
    node.instance_id = instances.bind(call.scope, batch, call.actor, arguments.instance_id)
    batch.save(call.scope)
    payload = call.keep("payload", arguments.payload)
    files = {PAYLOAD: jobs.entry_of(payload)}
    for other in (node, *(nodes[name] for name in node.depends_on)):
        files |= _files_of(call, other)
    inputs = {
        "nodeId": node.id,
        "attempt": node.attempt,
        "tool": arguments.operation,
        "toolSha256": call.scope.digest_of(tool),
        "payloadSha256": payload.content_id,
    }
    stage = Stage.of(call.scope, arguments.operation, tool, files, {"payload": PAYLOAD})
    node.job_ids.append(jobs.submit(call, "tool", f"{arguments.operation} for {node.id}", inputs, [stage]).id)
    node.save(call.scope)
    return Stepped(job_id=node.job_ids[-1], attempt=node.attempt)


def record_node_result(call: Call, arguments: RecordNodeResult) -> Provisional:
    node = _begin(call, nodes_of(call.scope), arguments.node_id)
    if live := call.scope.jobs.filter(pk__in=node.job_ids, state__in=Job.LIVE).first():
        raise Conflict("job_not_ended", f"The node's job {live.id} is {live.state}. Ask get_job until it has ended.")
    cited = call.cite_all([*arguments.result.evidence_ids, *node.job_ids])
    kept = {"nodeId": node.id, "attempt": node.attempt, "result": arguments.result.as_sent(), "evidence": cited}
    node.state, node.result_artifact_id = "provisional", call.keep("node-result", kept, node.id).id
    node.save(call.scope)
    return Provisional(node_id=node.id, attempt=node.attempt, result_artifact_id=node.result_artifact_id)


def record_verdict(call: Call, arguments: RecordVerdict) -> Decided:
    node, verdict = _current(nodes_of(call.scope), arguments.node_id), arguments.verdict
    _require_open(node)
    if node.actor is None:
        raise Conflict("not_assigned", f"The current batch gives {node.id} to nobody, so there is no attempt to judge.")
    if node.state == "pending" and verdict == "unavailable":  # its specialist never got as far as a step
        node.attempt, node.job_ids, node.result_artifact_id = node.attempt + 1, [], None
    elif node.state == "pending" or (verdict == "complete" and node.state != "provisional"):
        raise Conflict("no_result", f"{node.id} is {node.state}, and has no result to call {verdict}.")
    cited = call.cite_all(arguments.evidence_ids)
    if verdict == "complete":
        call.release(node.hold)
    call.hold = OPEN if verdict == "complete" else node.hold  # a rationale may quote the result
    kept = {"nodeId": node.id, "attempt": node.attempt, "verdict": verdict, "rationale": arguments.rationale}
    artifact = call.keep("verdict", kept | {"resultArtifactId": node.result_artifact_id, "evidence": cited})
    node.verdicts.append(Judged(attempt=node.attempt, verdict=verdict, artifact_id=artifact.id))
    node.state = "complete" if verdict == "complete" else "pending" if node.attempt < MAX_ATTEMPTS else "exhausted"
    node.save(call.scope)
    if verdict == "complete":
        memory.save(call, "TEM", f"{node.task}\n\n{_output(call, node).summary}", [citation(artifact)])
    return Decided(
        node_id=node.id,
        state=node.state,
        verdict_artifact_id=artifact.id,
        continuation="not_needed" if verdict == "complete" else "allowed" if node.state == "pending" else "refused",
        attempts_left=MAX_ATTEMPTS - node.attempt,
    )


def _current(nodes: dict[str, Node], node_id: str) -> Node:
    if node_id not in nodes:
        raise NotFound("node_not_found", f"The current batch has no node {node_id[:100]!r}. get_state lists them.")
    return nodes[node_id]


def _require_open(node: Node) -> None:
    if node.state == "exhausted":
        raise Conflict(
            "attempts_exhausted", f"{node.id} has had its {MAX_ATTEMPTS} attempts: a third continuation is refused."
        )
    if node.state == "complete":
        raise Conflict("node_complete", f"{node.id} is judged complete already.")


def _begin(call: Call, nodes: dict[str, Node], node_id: str) -> Node:
    """The node, with an attempt begun if none is under way. What the call stores afterwards is held with it."""
    node = _current(nodes, node_id)
    if node.actor != call.actor:
        raise Forbidden("not_assigned", f"The current batch gives {node.id} to {node.actor or 'nobody'}.")
    _require_open(node)
    if node.state == "provisional":
        raise Conflict("awaiting_verdict", f"{node.id} has a result, and waits for the judge.")
    if unmet := [name for name in node.depends_on if nodes[name].state != "complete"]:
        raise Conflict("dependencies_unmet", f"{node.id} waits for {', '.join(unmet)} to be judged complete.")
    if node.state == "pending":
        node.state, node.attempt, node.job_ids, node.result_artifact_id = "working", node.attempt + 1, [], None
    call.hold = node.hold
    return node


def _files_of(call: Call, node: Node) -> Manifest:
    """The outputs of a node's attempt, under in/NODE. Later jobs' files override earlier ones."""
    succeeded = call.scope.jobs.filter(pk__in=node.job_ids, state=Job.State.SUCCEEDED).order_by("created_at")
    layers = [StageResult.model_validate(done[0]).outputs for done in succeeded.values_list("done", flat=True)]
    if node.state == "complete":
        layers.append({"node-result.json": jobs.entry_of(call.cite(str(node.result_artifact_id)))})
    files, folders, home = Manifest(), set[str](), f"{IN}/{_folder_of(node.id)}"
    for path, entry in (item for layer in reversed(layers) for item in layer.items()):
        # A later file also replaces an earlier folder of its name, and a later folder a file.
        above = [path[:end] for end, character in enumerate(path) if character == "/"]
        if path not in folders and files.keys().isdisjoint([path, *above]):
            files[path] = entry
            folders.update(above)
    return {f"{home}/{path}": entry for path, entry in files.items()}


def _folder_of(node_id: str) -> str:
    if re.fullmatch(r"[^./][^/]*", node_id) and len(node_id.encode()) <= 255:
        return node_id
    return f"_{re.sub(r'[^A-Za-z0-9-]', '_', node_id)}-{evidence.digest(node_id)[:8]}"


def _output(call: Call, node: Node, *, judged_only: bool = False) -> Output:
    artifact = call.scope.artifacts.filter(pk=node.result_artifact_id).first()
    if artifact is None or not call.may_read(artifact) or (judged_only and node.state != "complete"):
        return Output(node_id=node.id, state=node.state, visible=False, result_artifact_id=None, summary=None)
    summary = call.show(artifact).read_json()["result"]["summary"]
    return Output(node_id=node.id, state=node.state, visible=True, result_artifact_id=artifact.id, summary=summary)
