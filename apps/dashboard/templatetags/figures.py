"""Template filters for numbers and times. An unknown value is a dash, and never zero."""

from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.timesince import timesince

from apps.campaigns import status
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules import explain
from apps.campaigns.rules.plan import Plan, show_value
from apps.campaigns.rules.records import Assessment, Gain
from apps.campaigns.schemas import Run
from apps.runners import transport

register = template.Library()
UNKNOWN = "—"

register.filter("runner_name", transport.name_of)
register.filter("in_unit", show_value)
register.filter("remarks", explain.remarks)


@register.filter
def gain(assessment: Assessment | None, plan: Plan | Run) -> str:
    return plan.metric.show_gain(assessment.gain) if assessment and assessment.gain is not None else UNKNOWN


@register.filter
def as_gain(value: float | None, plan: Plan) -> str:
    return UNKNOWN if value is None else plan.metric.show_gain(value)


@register.filter
def interval(assessment: Assessment | None, plan: Plan | Run) -> str:
    ends = assessment.gain_interval if assessment else None
    return " to ".join(map(plan.metric.show_gain, ends)) if ends else ""


@register.filter
def own_gain(gain: Gain) -> str:
    ends = " to ".join(f"{end:+.1f}%" for end in gain.interval_pct or ())
    return f"{gain.improvement_pct:+.1f}%" + (f" ({ends})" if ends else "")


@register.filter
def number(value: float | None) -> str:
    return UNKNOWN if value is None else show_value(value, "")


@register.filter
def cell(value: object) -> str:
    """Format a user's parameter or metric."""
    return UNKNOWN if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


@register.filter
def pairs(values: dict[str, object]) -> list[tuple[str, object]]:
    """A dict's items. In a template, `.items` would find a user's key of that name first."""
    return list(values.items())


@register.filter
def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


@register.filter
def ago(moment: datetime) -> str:
    seconds = max(0, (timezone.now() - moment).total_seconds())
    return f"{duration(seconds) if seconds < 3600 else timesince(moment, depth=1)} ago"


@register.filter
def hours(value: float | None) -> str:
    return UNKNOWN if value is None else "< 0.01" if 0 < value < 0.005 else f"{value:,.{2 if 0 < value < 10 else 0}f}"


@register.filter
def words(code: str) -> str:
    return code.replace("_", " ").replace(".", " ")


@register.filter
def diff_class(line: str) -> str:
    if line.startswith(("+++ ", "--- ", "=== ")):
        return "file"
    return {"+": "added", "-": "removed", "@": "hunk"}.get(line[:1], "")


@register.filter
def final_assessment(campaign: Campaign) -> Assessment | None:
    return status.final_of(campaign)


@register.filter
def assessment_of(attempt: Attempt | None) -> Assessment | None:
    return Assessment.model_validate(attempt.outcome["assessment"]) if attempt and attempt.outcome else None
