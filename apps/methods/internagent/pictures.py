"""The FlowGraph and the search trees, for the scope's page."""

from dataclasses import dataclass

from django.urls import reverse

from apps.methods.contract.internagent import Config, TaskManifest
from apps.methods.internagent import flow
from apps.methods.internagent.records import Baseline, Branch, Candidate
from apps.methods.internagent.search import merit
from apps.methods.models import Scope
from apps.methods.protocol.call import Call
from apps.web import diagram
from apps.web.diagram import Box, Diagram

MAX_DRAWN = 60
TONES = {"accepted": "pass", "leased": "running", "failed": "fail", "submitted": "running", "unscored": "warn"}


@dataclass(frozen=True)
class Search:
    name: str
    task: TaskManifest
    baseline: Baseline
    best: Candidate | None
    tree: Diagram | None
    is_cut: bool


def flow_graph(scope: Scope) -> Diagram | None:
    nodes = flow.nodes_of(scope)
    ready, boxes = flow.ready(nodes), {}
    for name, node in nodes.items():
        note = f"{'ready' if name in ready else node.state} · {node.type} · {node.actor[-1].upper()}"
        boxes[name] = Box(node.task, note, TONES.get(node.state, ""), _evidence(node.result_artifact_id))
    ties = {(earlier, name): False for name, node in nodes.items() for earlier in node.depends_on}
    return diagram.lay_out(boxes, ties, "Nodes, each to the right of what it depends on")


def searches(call: Call) -> list[Search]:
    newest, found = Candidate.newest(call.scope, MAX_DRAWN + 1), []
    for baseline in Baseline.all(call.scope):
        task = call.config(Config).tasks[baseline.id]
        branch = max(Branch.all(call.scope, baseline.id), key=lambda one: merit(task, one.best_score), default=None)
        best = Candidate.find(call.scope, branch.best_candidate_id or "") if branch else None
        drawn = [one for one in newest[-MAX_DRAWN:] if one.task_manifest_id == baseline.id]
        tree = _tree(baseline, drawn, best) if drawn else None
        found.append(Search(baseline.id, task, baseline, best, tree, len(newest) > MAX_DRAWN))
    return found


def _tree(baseline: Baseline, candidates: list[Candidate], best: Candidate | None) -> Diagram | None:
    boxes = {"": Box(f"{baseline.score:.5g}", "baseline", "", _evidence(baseline.source_artifact_id))}
    ties: dict[tuple[str, str], bool] = {}
    for one in sorted(candidates, key=lambda one: one.branch_id):
        is_best = best is not None and one.id == best.id
        title = f"{'★ ' * is_best}{one.state if one.score is None else f'{one.score:.5g}'} · {one.branch_id}"
        note = f"{one.operator.replace('_', ' ')} · {one.visits} visit{'s' * (one.visits != 1)}"
        boxes[one.id] = Box(
            title, note, "pass" if is_best else TONES.get(one.state, ""), _evidence(one.source_artifact_id)
        )
        if one.operator != "intra_branch":
            ties |= {(reference, one.id): True for reference in one.reference_ids}
        ties[one.parent_id or "", one.id] = False
    return diagram.lay_out(boxes, ties, "Candidates, each to the right of its parent and its references")


def _evidence(artifact_id: str | None) -> str:
    return reverse("scope-evidence", args=[artifact_id]) if artifact_id else ""
