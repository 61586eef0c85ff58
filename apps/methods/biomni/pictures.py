"""Scores, training curves and lineage, for the scope's page and for the person who authorises a deployment."""

import html
import itertools
import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from apps.campaigns.reports.charts import Figure
from apps.methods.biomni import evaluation, recipe, serving
from apps.methods.biomni.records import Deployment, Evaluation, Policy, Promotion, Seal, Training, TrainingPlan
from apps.methods.contract.biomni import TEST, VALIDATION
from apps.methods.contract.config import fill
from apps.methods.execution import jobs
from apps.methods.models import Artifact, Authorization, Scope
from apps.web import diagram
from apps.web.diagram import Box, Diagram

MAX_DRAWN, MAX_CURVES, MAX_DEPLOYMENTS = 30, 4, 5
LINES = (("accent", "solid"), ("pass", "dash"), ("warn", "dashdot"), ("fail", "longdash"))


@dataclass(frozen=True)
class PolicyStatus:
    policy: Policy
    validation: Evaluation | None
    test: Evaluation | None
    promotion: Promotion | None


def overview(scope: Scope) -> dict[str, Any]:
    base, promoted, now = recipe.base_hash(scope), evaluation.promoted(scope), serving.current(scope)
    deployments = Deployment.newest(scope, MAX_DEPLOYMENTS)[::-1]
    named = [base, *(one.id for one in Policy.newest(scope, MAX_DRAWN)), *(one.policy_hash for one in deployments)]
    named += [promoted.id] if promoted else []
    named += [now.policy_hash, now.rollback_hash or base] if now else []
    statuses = _statuses(scope, named)
    return {
        "recipe": recipe.of(scope),
        "base": statuses[base],
        "promoted": statuses[promoted.id] if promoted else None,
        "test_opened": Seal.last(scope) is not None,
        "current": now,
        "way_back": statuses[now.rollback_hash].policy if now and now.rollback_hash else None,
        "deployments": [(one, statuses[one.policy_hash].policy) for one in deployments],
        "scores": _scores(list(statuses.values())),
        "curves": _curves(scope, Training.newest(scope, MAX_CURVES)),
        "lineage": _lineage(statuses, now),
    }


def dossier(authorization: Authorization) -> dict[str, Any]:
    scope = authorization.scope
    checkpoint = Policy.get(scope, authorization.terms["checkpoint"])
    now, declared, parent = serving.current(scope), recipe.of(scope), str(checkpoint.parent_hash)
    statuses = _statuses(scope, [checkpoint.id, parent, *([now.policy_hash] if now else [])])
    return {
        "recipe": declared,
        "standing": statuses[checkpoint.id],
        "parent": statuses[parent],
        "replaces": statuses[now.policy_hash].policy if now and now.state == "serving" else None,
        "plan": TrainingPlan.get(scope, str(checkpoint.plan_id)),
        "training": jobs.get_job(scope, str(checkpoint.training_job_id)),
        "environment": recipe.environment(scope),
        "command": shlex.join(fill(declared.serve.command, {"python": scope.surroundings["python"]})),
    }


def _statuses(scope: Scope, hashes: list[str]) -> dict[str, PolicyStatus]:
    policies, promotions = Policy.by_id(scope, hashes), Promotion.by_id(scope, hashes)
    keys = itertools.product((VALIDATION, TEST), hashes, (True, False))
    ordered = [Evaluation.key(split, key, is_audit=is_audit) for split, key, is_audit in keys]
    found = Evaluation.by_id(scope, ordered)
    # An audit's score is shown only where there is no other.
    scored = {(one.split_id, one.policy_hash): one for one in map(found.get, ordered) if one and one.score is not None}
    return {
        key: PolicyStatus(policies[key], scored.get((VALIDATION, key)), scored.get((TEST, key)), promotions.get(key))
        for key in hashes
    }


def _scores(statuses: list[PolicyStatus]) -> Figure | None:
    traces = []
    for split, colour, symbol in ((VALIDATION, "accent", "circle"), (TEST, "pass", "diamond")):
        if points := [(one.policy.name, found) for one in statuses if (found := getattr(one, split))]:
            traces.append(
                {
                    "name": split.capitalize(),
                    "meta": colour,
                    "mode": "markers",
                    "offsetgroup": split,
                    "marker": {"symbol": symbol, "size": 10},
                    "x": [name.replace(" ", "<br>") for name, _ in points],
                    "y": [found.score for _, found in points],
                    "error_y": {"array": [2 * found.standard_error for _, found in points], "thickness": 1.5},
                }
            )
    axes = {"xaxis": {"type": "category"}, "yaxis": {"title": {"text": "Mean reward"}, "rangemode": "tozero"}}
    layout = {"showlegend": True, "scattermode": "group", "scattergap": 0.7, **axes}
    return {"data": traces, "layout": layout} if traces else None


def _curves(scope: Scope, trainings: list[Training]) -> list[tuple[str, Figure]]:
    traces = defaultdict(list)
    for training, (colour, dash) in zip(trainings, LINES, strict=False):
        if training.weights_hash:
            job = jobs.get_job(scope, training.job_id)
            name = ("control " if job.inputs["control"] else "") + training.weights_hash[:8]
            line = {"name": name, "meta": colour, "mode": "lines", "line": {"dash": dash}}
            for title, curve in jobs.receipt_of(job)["result"]["curves"].items():
                traces[title].append({**line, "x": curve["steps"], "y": curve["values"]})
    across = {"showlegend": True, "hovermode": "x unified", "xaxis": {"title": {"text": "Step"}}}
    return [
        # Plotly reads some tags in any text.
        (title, {"data": data, "layout": {**across, "yaxis": {"title": {"text": html.escape(title[:40])}}}})
        for title, data in traces.items()
    ]


def _lineage(statuses: dict[str, PolicyStatus], now: Deployment | None) -> Diagram | None:
    boxes = {}
    for key, one in statuses.items():
        is_served = bool(now and now.state == "serving" and now.policy_hash == key)
        notes = [f"{one.validation.score:.3g}" if one.validation else "no score"]
        if one.policy.origin == "reference":
            notes.append("reference")
        if is_served:
            notes.append("serving")
        tone = ""
        if one.promotion:
            tone, word = ("warn", "rolled back") if one.promotion.withdrawn else ("pass", "promoted")
            notes.append(word)
        url = Artifact.page_url(one.policy.lineage_artifact_id or one.policy.weights_artifact_id)
        boxes[key] = Box(one.policy.name, " · ".join(notes), tone, url, current=is_served)
    ties = {(one.policy.parent_hash or "", key): bool(one.policy.control) for key, one in statuses.items()}
    return diagram.lay_out(boxes, ties, "Weights, each to the right of those that it was trained from")
