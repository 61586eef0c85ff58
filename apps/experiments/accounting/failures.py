"""Why experiments failed, each in a line."""

import re
from collections.abc import Sequence

from apps.agents.models import Awaited
from apps.experiments.models import Experiment

PROBLEM_CHARACTERS, LINE_CHARACTERS = 300, 200


def reasons(experiments: Sequence[Experiment]) -> dict[str, str]:
    """By id: the exit code, what the server knows, and the last line of the log, which is usually the error."""
    results = Awaited.objects.filter(target_id__in=[experiment.id for experiment in experiments])
    tails = {
        target_id: (facts or {}).get("log_tail", "") for target_id, facts in results.values_list("target_id", "facts")
    }
    return {experiment.id: _reason(experiment, tails.get(experiment.id, "")) for experiment in experiments}


def _reason(experiment: Experiment, tail: str) -> str:
    lines = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", tail).strip().splitlines()
    parts = [
        f"Exit code {experiment.exit_code}." if experiment.exit_code else "",
        experiment.problem[:PROBLEM_CHARACTERS],
        lines[-1].strip()[:LINE_CHARACTERS] if lines else "",
    ]
    return " ".join(filter(None, parts)) or f"It ended as {experiment.status}."
