from typing import Any

from pydantic import Field

from apps.ledger.leases import Lease
from apps.methods.backend import Backend
from apps.methods.contract.coscientist import CodeLimits, Config, Objective, Range, Supply
from apps.methods.coscientist import compiling, computing, drivers, experiments, manuals, pictures, supplies
from apps.methods.coscientist.manuals import ManualEntry
from apps.methods.coscientist.records import Plan, Protocol, Run
from apps.methods.coscientist.rules.steps import Labelled
from apps.methods.execution.jobs import Conclusion, StageResult
from apps.methods.models import Authorization, Job, Scope
from apps.methods.protocol.call import Call
from apps.runners.running import isolation
from apps.schemas import Document

LISTED = 50


class DeviceEntry(Labelled):
    driver: str
    version: str
    description: str
    problem: str | None = Field(description="Why no protocol can be compiled for it.")
    parameters: dict[str, Range]
    supplies: dict[str, Supply] = Field(description="As declared. get_state has what is left.")
    readings: list[str]
    manuals: list[ManualEntry]
    sha256: str | None = Field(description="Of its table.")


class Capabilities(Document):
    devices: list[DeviceEntry]
    objectives: dict[str, Objective]
    literature: list[str]
    code: CodeLimits


class State(Document):
    supplies_left: dict[str, dict[str, float]] = Field(description="Of each device.")
    plans: list[Plan] = Field(description="The newest 50.")
    protocols: list[Protocol] = Field(description="The newest 50. The id is the compiledArtifactId.")
    runs: list[Run] = Field(description="The newest 50. The id is the job's.")
    run_count: int
    physical_run_count: int = Field(description="That have ended, and are known to have started on a robot.")


class Coscientist(Backend):
    template = "methods/coscientist.html"
    dossier_template = "methods/coscientist_dossier.html"
    draws_charts = True
    departures = (
        "Simulation and historical data are never physical runs. No device here measures the outcome of a reaction.",
    )

    def survey(self, scope: Scope) -> dict[str, Any]:
        found = drivers.every(scope)
        return {
            "devices": {name: driver.survey() for name, driver in found.items()},
            "manuals": manuals.extract(scope, [driver.device for driver in found.values()]),
        }

    def capabilities(self, call: Call) -> Capabilities:
        config, devices = call.scope.config_as(Config), []
        no_sandbox = isolation.sandbox_problem(call.scope.surroundings["runner"])
        for driver in drivers.every(call.scope).values():
            device, matching = driver.device, manuals.entries(call, driver)
            problems = [
                driver.obstacle(),
                no_sandbox and f"An agent's code runs only in a sandbox, and {no_sandbox}.",
                "" if matching else f"None of its manuals is for version {device.version}.",
            ]
            devices.append(
                DeviceEntry(
                    **device.model_dump(include={"driver", "version", "description", "parameters", "supplies"}),
                    **dict(driver.label),
                    problem=" ".join(filter(None, problems)) or None,
                    readings=driver.readings(),
                    manuals=matching,
                    sha256=call.scope.manifest[device.table].sha256 if device.table else None,
                )
            )
        return Capabilities(
            devices=devices, objectives=config.objectives, literature=config.literature, code=config.code
        )

    def state(self, call: Call) -> State:
        scope = call.scope
        return State(
            supplies_left={name: supplies.left(driver) for name, driver in drivers.every(scope).items()},
            plans=Plan.newest(scope, LISTED),
            protocols=Protocol.newest(scope, LISTED),
            runs=Run.newest(scope, LISTED),
            run_count=Run.count(scope),
            physical_run_count=scope.records.filter(kind=Run.kind, data__physical=True, data__started=True).count(),
        )

    def attend(self, job: Job, lease: Lease) -> bool:
        return job.kind != experiments.KIND or drivers.of(job.scope, job.inputs["deviceId"]).attend(job, lease)

    def conclude(self, call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
        if job.kind == experiments.KIND:
            return experiments.conclude(call, job, stages)
        return compiling.conclude(call, job, stages[0]) if job.kind == compiling.KIND else computing.conclude(stages[0])

    def job_ended(self, call: Call, job: Job, conclusion: Conclusion | None) -> None:
        if job.kind == experiments.KIND:
            experiments.close(call, job)

    def page(self, scope: Scope) -> dict[str, Any]:
        return pictures.scope_page(scope)

    def dossier(self, authorization: Authorization) -> dict[str, Any]:
        return pictures.dossier(authorization)
