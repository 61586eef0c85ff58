"""How an experiment was made and what it has kept: provenance, reruns, comparisons and artifacts."""

from pydantic import Field

from apps.api.declare import operation
from apps.api.operations.experiments import ONE
from apps.experiments import arguments
from apps.schemas import Arguments, Line, PathText


@operation(f"GET {ONE}/provenance", command="experiment provenance EXPERIMENT")
class GetProvenance(Arguments):
    """The commit, files, packages, machine, variables and inputs that it was submitted with."""


@operation(f"GET {ONE}/code", page=True, command="experiment code EXPERIMENT")
class DownloadCode(Arguments):
    """Its recorded code, as a tar.gz file."""


@operation(f"GET {ONE}/code/diff", page=True, command="experiment diff EXPERIMENT")
class DownloadUncommittedDiff(Arguments):
    """What its code had that its commit has not, for `git apply`."""


@operation(f"POST {ONE}/rerun", status=201, command="experiment rerun EXPERIMENT")
class RerunExperiment(arguments.RerunArguments):
    """Run its recorded code again, in the same group and in a new folder."""


@operation(
    tool="experiments/sii_rerun_experiment",
    subject="project_experiment",
    under_task=True,
    destructive=True,
    listed=("experiment_id", "params"),
)
class RerunUnderTask(arguments.RerunArguments):
    """Run an experiment's recorded code again, in its group."""


@operation(
    f"GET {ONE}/comparison",
    tool="experiments/sii_compare_experiments",
    subject="project_experiment",
    command="experiment compare EXPERIMENT OTHER",
)
class CompareExperiments(Arguments):
    """How another run differs in code, parameters and packages."""

    other: Line


@operation(
    f"GET {ONE}/artifacts",
    waits=10,
    tool="experiments/sii_list_artifacts",
    subject="project_experiment",
    listed=("experiment_id", "path"),
    command="experiment artifacts EXPERIMENT",
)
class ListRunArtifacts(Arguments):
    """The files that a run has kept."""

    path: PathText | None = Field(None, description="A file or a folder.")


@operation(f"GET {ONE}/artifacts/file", page=True)
class DownloadRunArtifact(Arguments):
    """One of its artifacts."""

    path: PathText
