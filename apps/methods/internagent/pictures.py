"""The FlowGraph and the search trees, for the scope's page."""

from dataclasses import dataclass

from django.template.defaultfilters import pluralize

from apps.methods.contract.internagent import Config, TaskManifest
from apps.methods.internagent import flow
from apps.methods.internagent.records import Baseline, Branch, Candidate
from apps.methods.internagent.search import merit
from apps.methods.models import Artifact, Scope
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
        slot = node.actor[-1].upper() if node.actor else "unassigned"
        note = f"{'ready' if name in ready else node.state} · {node.type} · {slot}"
        boxes[name] = Box(node.task, note, TONES.get(node.state, ""), Artifact.page_url(node.result_artifact_id))
    ties = {(earlier, name): False for name, node in nodes.items() for earlier in node.depends_on}
    return diagram.lay_out(boxes, ties, "Nodes, each to the right of what it depends on")


def searches(scope: Scope) -> list[Search]:
    newest, found = Candidate.newest(scope, MAX_DRAWN + 1), []
    for baseline in Baseline.all(scope):
        task = scope.config_as(Config).tasks[baseline.id]
        branch = max(Branch.all(scope, baseline.id), key=lambda one: merit(task, one.best_score), default=None)
        best = Candidate.find(scope, branch.best_candidate_id or "") if branch else None
        drawn = [one for one in newest[-MAX_DRAWN:] if one.task_manifest_id == baseline.id]
        tree = _tree(baseline, drawn, best) if drawn else None
        found.append(Search(baseline.id, task, baseline, best, tree, len(newest) > MAX_DRAWN))
    return found


def _tree(baseline: Baseline, candidates: list[Candidate], best: Candidate | None) -> Diagram | None:
    boxes = {"": Box(f"{baseline.score:.5g}", "baseline", "", Artifact.page_url(baseline.source_artifact_id))}
    ties: dict[tuple[str, str], bool] = {}
    for one in sorted(candidates, key=lambda one: one.branch_id):
        is_best = best is not None and one.id == best.id
        score = one.state if one.score is None else f"{one.score:.5g}"
        title = f"{'★ ' if is_best else ''}{score} · {one.branch_id}"
        note = f"{one.operator.replace('_', ' ')} · {one.visits} visit{pluralize(one.visits)}"
        tone = "pass" if is_best else TONES.get(one.state, "")
        boxes[one.id] = Box(title, note, tone, Artifact.page_url(one.source_artifact_id))
        if one.operator != "intra_branch":
            ties |= {(reference, one.id): True for reference in one.reference_ids}
        ties[one.parent_id or "", one.id] = False
    return diagram.lay_out(boxes, ties, "Candidates, each to the right of its parent and its references")
