from pathlib import PurePosixPath

from django.utils.text import Truncator

from apps.agents.access import own_task
from apps.api.calls import Call
from apps.api.files import File
from apps.api.handlers.experiments import report_for
from apps.api.operations import provenance as ops
from apps.experiments import access, schemas
from apps.experiments.artifacts import reading as artifacts
from apps.experiments.lifecycle import rerun
from apps.experiments.models import Experiment
from apps.experiments.provenance import reading
from apps.ledger import evidence

# What an agent is given at most.
MAX_LISTED = 30
DIFF_CHARACTERS = 4000


def get_provenance(call: Call[ops.GetProvenance], experiment: Experiment) -> reading.ProvenanceRecord:
    return reading.describe(experiment)


def download_code(call: Call[ops.DownloadCode], experiment: Experiment) -> File:
    return File(f"{experiment.id}.tar.gz", *reading.archive(experiment))


def download_uncommitted_diff(call: Call[ops.DownloadUncommittedDiff], experiment: Experiment) -> File:
    return File.of(f"{experiment.id}.diff", reading.uncommitted_diff(experiment))


def rerun_experiment(call: Call[ops.RerunExperiment], experiment: Experiment) -> schemas.Report:
    return report_for(call, rerun.rerun(call.caller, experiment, call.arguments))


def rerun_under_task(call: Call[ops.RerunUnderTask], experiment: Experiment) -> schemas.Report:
    return report_for(call, rerun.rerun(call.caller, experiment, call.arguments, own_task(call.caller, call.task_id)))


def compare_experiments(call: Call[ops.CompareExperiments], experiment: Experiment) -> reading.RunComparison:
    found = reading.compare(experiment, access.get_result(call.caller, call.arguments.other))
    if call.tool:
        if max(len(found.differences), len(found.changed_files)) > MAX_LISTED:
            counts = f"{len(found.differences):,} differences and {len(found.changed_files):,} files"
            found.notes.append(f"Of {counts}, only the first {MAX_LISTED} are shown.")
        found.differences, found.changed_files = found.differences[:MAX_LISTED], found.changed_files[:MAX_LISTED]
        for one in found.differences:
            one.first, one.second = (_short(value) for value in (one.first, one.second))
        found.diff = Truncator(found.diff).chars(DIFF_CHARACTERS, "\n[The rest of the diff is left out.]")
    return found


def list_run_artifacts(call: Call[ops.ListRunArtifacts], experiment: Experiment) -> artifacts.RunArtifacts:
    found = artifacts.listing(experiment, call.arguments.path or "", call.wait_seconds)
    if call.tool and found.count > MAX_LISTED:
        found.files = found.files[:MAX_LISTED]
        found.notes.append(f"Only the first {MAX_LISTED} are shown. Send a path for others.")
    return found


def download_run_artifact(call: Call[ops.DownloadRunArtifact], experiment: Experiment) -> File:
    entry = artifacts.entry(experiment, call.arguments.path)
    return File(PurePosixPath(call.arguments.path).name, entry.size, evidence.chunks([entry.sha256]))


def _short(value: object) -> object:
    return Truncator(value).chars(300) if isinstance(value, str) else value
