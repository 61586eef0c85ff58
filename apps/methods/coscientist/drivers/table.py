"""Past measurements. The protocol names conditions, and we look them up: the table never enters a sandbox."""

from collections import Counter

from django.db import transaction

from apps.errors import Invalid
from apps.ledger import evidence
from apps.ledger.leases import Lease
from apps.methods.contract.coscientist import ExperimentPlan, PlannedSample, Value
from apps.methods.coscientist import computing
from apps.methods.coscientist.drivers.interface import Driver, Report
from apps.methods.coscientist.records import Compiled, Plan
from apps.methods.coscientist.rules import table
from apps.methods.coscientist.rules.steps import Account, Diagnostic, Rehearsal, SampleRecord
from apps.methods.execution.jobs import CANCELLED, RESULT, Stage, StageResult
from apps.methods.models import Job
from apps.methods.protocol.records import Stored
from apps.projects.storage.snapshot import Entry


class Lookup(Stored):
    """A run's samples, under its job's id. The job's lease guards it, in place of the scope's lock."""

    kind = "lookup"
    samples: list[SampleRecord]


class TableDriver(Driver):
    mode = "historical-data"
    caveat = (
        "Nothing moves, and nothing new is measured. A run looks up exactly these steps in the table, and does not "
        "run the code again."
    )

    def survey(self) -> str:
        if (entry := self.scope.manifest.get(self.device.table or "")) is None:
            raise Invalid("invalid_file", f"The table of {self.id} must be one file, and {self.device.table} is not.")
        table.read(self.device, evidence.read(entry.sha256))
        return entry.sha256

    def rehearse(self, code: Entry) -> Stage:
        files = {"protocol.py": code, **computing.own_program("rehearse.py")}
        return computing.confined(self.scope, "rehearse", ["-I", "rehearse.py", "protocol.py", RESULT], files)

    def read(self, stage: StageResult) -> Rehearsal:
        return Rehearsal.model_validate(stage.result("work"))

    def account(self, rehearsal: Rehearsal, plan: ExperimentPlan) -> Account:
        planned, problems = Counter(sample.id for sample in plan.samples), []
        measured = Counter(step.place for step in rehearsal.steps)
        for sample in (planned - measured) + (measured - planned):
            message = (
                f"The protocol measures {sample[:100]!r} {measured[sample]} times, and the plan {planned[sample]}."
            )
            problems.append(Diagnostic(code="plan_mismatch", message=message))
        for number, step in enumerate(rehearsal.steps, 1):
            if step.values.keys() != self.device.parameters.keys():
                message = f"Step {number} must give exactly these conditions: {', '.join(self.device.parameters)}."
                problems.append(Diagnostic(code="parameter_unknown", message=message))
        conditions = {step.place: step.values for step in rehearsal.steps if step.place in planned}
        return Account(conditions=conditions, problems=problems)

    def attend(self, job: Job, lease: Lease) -> bool:
        """Look the samples up. A large table takes seconds to read, which is too long for `report`'s transaction."""
        compiled = Compiled.load(job.inputs["compiledSha256"])
        rows, plan = table.read(self.device, evidence.read(self.surveyed)), Plan.get(self.scope, compiled.plan_id)
        samples = [self._look_up(rows, one, compiled.account.conditions[one.id]) for one in plan.read().samples]
        with transaction.atomic():
            lease.update()
            Lookup(id=job.id, samples=samples).save(self.scope)
        return True

    def report(self, job: Job, stages: list[StageResult], compiled: Compiled, plan: ExperimentPlan) -> Report:
        if job.cancel_asked:
            return Report([], CANCELLED, started=False)
        return Report(Lookup.get(self.scope, job.id).samples, facts={"tableSha256": self.surveyed})

    def _look_up(self, rows: table.Table, sample: PlannedSample, conditions: dict[str, Value]) -> SampleRecord:
        readings = rows.get(table.key(self.device, conditions), [])
        return SampleRecord(
            sample_id=sample.id,
            well=None,
            state="complete" if readings else "no_data",
            conditions=conditions,
            history=[f"Found in line {row} of the table." for row in dict.fromkeys(one.row for one in readings)],
            readings=readings,
            errors=[] if readings else ["The table has no measurement with these conditions. None is interpolated."],
        )
