from typing import Any

from pydantic import Field

from apps.methods.backend import Backend
from apps.methods.contract.raven import Config
from apps.methods.execution.jobs import Conclusion, StageResult
from apps.methods.models import Artifact, Job, Scope
from apps.methods.protocol.call import Call
from apps.methods.raven import roster
from apps.methods.raven.batches import nodes_of
from apps.methods.raven.records import MAX_ATTEMPTS, Batch, Stint
from apps.methods.retrieval import memory
from apps.schemas import Document
from apps.web import diagram

SHOWN_RESULT_BYTES = 2**15
TONES = {"complete": "pass", "working": "running", "provisional": "warn", "exhausted": "fail"}


class Capabilities(roster.Roster):
    attempts_per_node: int = MAX_ATTEMPTS
    embeddings: memory.Embeddings


class NodeEntry(Document):
    node_id: str
    task: str
    actor: str | None
    state: str
    attempt: int
    verdicts: list[str]
    depends_on: list[str]


class State(Document):
    batch: Batch | None
    nodes: list[NodeEntry] = Field(description="Without their results: get_node has those.")
    stints: list[Stint] = Field(description="The newest 20.")
    memories: dict[str, int]


class Raven(Backend):
    template = "methods/raven.html"
    departures = (
        f"Only limited-batch mode runs. The contract lacks {'; '.join(roster.STRICT_HOST_LACKS)}.",
        f"Unsupported: {'; '.join(roster.UNSUPPORTED)}.",
        "A batch that is run again is a new batch, and no online continue or replan.",
    )

    def prepare(self, call: Call) -> None:
        memory.save_declared(call)

    def capabilities(self, call: Call) -> Capabilities:
        return Capabilities(**dict(roster.describe(call.scope)), embeddings=memory.embeddings())

    def obstacle(self, scope: Scope) -> tuple[str, str] | None:
        return roster.STRICT_HOST if scope.config_as(Config).mode == "strict-host" else None

    def state(self, call: Call) -> State:
        nodes = [
            NodeEntry(
                **node.model_dump(include={"actor", "state", "attempt", "depends_on"}),
                node_id=node.id,
                task=node.task[:400],
                verdicts=[judged.verdict for judged in node.verdicts],
            )
            for node in nodes_of(call.scope).values()
        ]
        return State(
            batch=Batch.last(call.scope), nodes=nodes, stints=Stint.newest(call.scope, 20), memories=memory.sizes(call)
        )

    def conclude(self, call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
        """A tool's result. The tool need not write result.json, which is included only if it is small."""
        (stage,), entry = stages, stages[0].outputs.get("result.json")
        small = entry is not None and entry.size <= SHOWN_RESULT_BYTES
        return Conclusion(stage.file_count(), stage.result("work") if small else {})

    def page(self, scope: Scope) -> dict[str, Any]:
        nodes, boxes = nodes_of(scope), {}
        for name, node in nodes.items():
            slot = node.actor[-1].upper() if node.actor else "unassigned"
            note = f"{node.state} · {slot} · try {node.attempt} of {MAX_ATTEMPTS}"
            url = Artifact.page_url(node.result_artifact_id)
            boxes[name] = diagram.Box(node.task, note, TONES.get(node.state, ""), url)
        ties = {(earlier, name): False for name, node in nodes.items() for earlier in node.depends_on}
        return {
            "roster": roster.describe(scope),
            "complete": sum(node.state == "complete" for node in nodes.values()),
            "graph": diagram.lay_out(boxes, ties, "Nodes, each to the right of what it depends on"),
        }
