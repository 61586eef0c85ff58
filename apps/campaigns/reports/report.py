"""The offline report: one HTML file that needs no network, and holds no commands, paths, environment or logs."""

from pathlib import Path
from typing import Any

import pydantic
from django.contrib.staticfiles import finders
from django.template.loader import render_to_string

from apps.campaigns import status
from apps.campaigns.models import Campaign
from apps.campaigns.reports import charts, search_tree
from apps.campaigns.reports.report_data import AttemptData, ReportData, from_folder, from_store
from apps.campaigns.reports.scrubbing import scrubber
from apps.campaigns.rules import commands
from apps.campaigns.rules.plan import Plan
from apps.campaigns.schemas import Summary
from apps.campaigns.storage import drift
from apps.campaigns.storage.hand_run import Notebook
from apps.errors import Invalid


def data_of(campaign: Campaign) -> ReportData:
    return ReportData(status.summarise(campaign), campaign.plan, from_store)


def data_in(directory: Path, campaign: Campaign | None) -> ReportData:
    """Report data from a campaign's folder. With a `campaign`, the expected hashes come from the database."""
    read = from_folder(directory)
    if campaign:
        return ReportData(status.summarise(campaign), campaign.plan, read)
    try:
        summary = Summary.model_validate_json((directory / "summary.json").read_bytes())
        plan = Plan.model_validate_json(read(summary.plan_sha256, "plan.json"))
    except (OSError, pydantic.ValidationError) as error:
        raise Invalid("invalid_file", f"{directory} has no readable summary.json and plan.json.") from error
    if cause := drift.find(directory, plan, summary.plan_sha256):
        summary.status.state, summary.status.blocked_reason = "blocked", cause
        for record in summary.attempts:
            record.assessment = None
    return ReportData(summary, plan, read)


def overview(data: ReportData) -> dict[str, Any]:
    """The context that the live page and the report share."""
    sampled = data.last_sampled
    pairs = sampled.observation.judgement.pairs if sampled and sampled.observation else []
    return {
        "data": data,
        "status": data.summary.status,
        "plan": data.plan,
        "metric_chart": charts.metrics(data.leading.assessment if data.leading else None),
        "gain_chart": charts.gains(data),
        "sample_chart": charts.samples(data.plan, pairs),
        "token_chart": charts.tokens(data),
        "search_tree": search_tree.layout(data),
    }


def details(data: ReportData, attempt: AttemptData) -> dict[str, Any]:
    judgement = attempt.observation.judgement if attempt.observation else None
    return {
        "attempt": attempt,
        "diff": data.diff(attempt),
        "flame_graph": charts.flame_graph(samples) if (samples := data.samples(attempt)) else None,
        "metric_chart": charts.metrics(attempt.assessment),
        "sample_chart": charts.samples(data.plan, judgement.pairs) if judgement else None,
        "head_to_head_chart": charts.samples(data.plan, judgement.head_to_head, "Best") if judgement else None,
    }


def render(data: ReportData) -> str:
    state = data.summary.status
    scrub, scrub_code = (scrubber(data.plan, state.directory, code=code) for code in (False, True))
    if data.plan.in_place and state.name == commands.as_name(data.plan.measure_command):
        state.name = "Comparison"
    state.name, state.blocked_reason = scrub(state.name), state.blocked_reason and scrub(state.blocked_reason)
    state.warnings = [scrub(warning) for warning in data.plan.warnings]
    data.plan = data.plan.model_copy(
        update={name: scrub(getattr(data.plan, name)) for name in ("scope", "condition", "agent", "model")}
    )
    for attempt in data.attempts:
        record = attempt.record
        record.note, record.resume_reason = scrub(record.note), record.resume_reason and scrub(record.resume_reason)
        if assessment := attempt.assessment:
            assessment.message, assessment.reason = scrub(assessment.headline), scrub(assessment.reason)
            assessment.warnings = [scrub(warning) for warning in assessment.warnings]
            assessment.diagnostics = None
            for row in assessment.metrics:
                row.key = scrub(row.key)
    attempts = [details(data, attempt) for attempt in data.attempts]
    for part in attempts:
        part["diff"] = [scrub_code(line) for line in part["diff"]]
    return render_to_string("campaigns/report.html", {**overview(data), "parts": attempts, "inline": _assets()})


def render_notebook(notebook: Notebook) -> str:
    adopted = [entry for entry in notebook.entries if entry.outcome == "adopted"]
    context = {"notebook": notebook, "adopted": adopted, "chart": charts.records(notebook), "inline": _assets()}
    return render_to_string("campaigns/notebook.html", context)


def _assets() -> dict[str, str]:
    assets = {"css": "app.css", "plotly": "plotly/plotly.min.js", "charts": "charts.js"}
    return {name: Path(str(finders.find(path))).read_text(encoding="utf-8") for name, path in assets.items()}
