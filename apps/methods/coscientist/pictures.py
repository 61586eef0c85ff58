"""What the scope's page and the authorisation's page show."""

import html
import itertools
from dataclasses import dataclass
from typing import Any

from apps.ledger import evidence
from apps.methods.contract.coscientist import Config, Objective
from apps.methods.coscientist import compiling, drivers, experiments, supplies
from apps.methods.coscientist.records import Compiled, Plan, Run
from apps.methods.coscientist.rules import limits
from apps.methods.coscientist.rules.objective import Estimate, rank
from apps.methods.execution import jobs
from apps.methods.models import Authorization, Scope

DRAWN = 200


@dataclass(frozen=True)
class ObjectiveSeries:
    """One objective on one device, since readings of different devices are never pooled."""

    name: str
    objective: Objective
    points: list[tuple[Run, Estimate]]

    @property
    def run(self) -> Run:
        return min(self.points, key=lambda point: rank(self.objective, point[1].value))[0]

    @property
    def quantity(self) -> str:
        reading, target = self.objective.reading, self.objective.target
        return reading if target is None else f"distance of {reading} from {target:g}"

    @property
    def figure(self) -> dict[str, Any]:
        numbers, values = [str(run.number) for run, _ in self.points], [best.value for _, best in self.points]
        so_far = itertools.accumulate(values, max if self.objective.direction == "maximize" else min)
        line = {"shape": "hv", "dash": "dot", "width": 1.5}
        return {
            "data": [
                {"name": "Best so far", "meta": "muted", "mode": "lines", "x": numbers, "y": [*so_far], "line": line}
                | {"hoverinfo": "skip"},
                {
                    "name": "Best of the experiment ± standard error",
                    "meta": "accent",
                    "mode": "markers",
                    "marker": {"size": 9},
                    "x": numbers,
                    "y": values,
                    "error_y": {"array": [best.standard_error for _, best in self.points], "thickness": 1.5},
                    "hoverinfo": "text",
                    # Plotly reads some tags in any text.
                    "hovertext": [f"{html.escape(run.title, False)}: {best.value:.4g}" for run, best in self.points],
                },
            ],
            "layout": {
                "xaxis": {"title": {"text": "Experiment"}, "type": "category"},
                "yaxis": {"title": {"text": self.quantity}},
            },
        }


def scope_page(scope: Scope) -> dict[str, Any]:
    objectives, runs = scope.config_as(Config).objectives, Run.newest(scope, DRAWN)
    courses: dict[tuple[str, str], ObjectiveSeries] = {}
    for run in runs:
        if run.best:
            empty = ObjectiveSeries(run.objective_id, objectives[run.objective_id], [])
            courses.setdefault((run.objective_id, run.device_id), empty).points.append((run, run.best))
    newest = next((run for run in reversed(runs) if run.receipt_id), None)
    return {
        "courses": list(courses.values()),
        "runs": runs[::-1][:20],
        "newest": newest,
        "samples": experiments.samples_of(jobs.get_job(scope, newest.id)) if newest else [],
        "devices": [(driver, supplies.left(driver)) for driver in drivers.every(scope).values()],
    }


def dossier(authorization: Authorization) -> dict[str, Any]:
    scope, compiled = authorization.scope, Compiled.load(authorization.subject.content_id)
    driver, plan = drivers.of(scope, compiled.device_id), Plan.get(scope, compiled.plan_id)
    planned, left, conditions = plan.read(), supplies.left(driver), compiled.account.conditions
    needs = limits.needs(driver.device, planned, compiled.account)
    problems = compiling.problems(driver, compiled, planned) if authorization.is_open else []
    return {
        "compiled": compiled,
        "driver": driver,
        "plan": plan,
        "code": evidence.read(compiled.code_sha256).decode(),
        "samples": [(one, one.parameters | conditions.get(one.id, {})) for one in planned.samples],
        "needs": [(name, driver.device.supplies[name], amount, left[name]) for name, amount in needs.items()],
        "problems": problems[: compiling.MAX_DIAGNOSTICS],
        "follows_lost_run": authorization.is_open and experiments.last_was_lost(driver),
    }
