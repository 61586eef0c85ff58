"""Slurm's commands, on the Runner that reaches the cluster."""

from collections.abc import Callable, Collection, Sequence

from pydantic import Field

from apps.experiments.platforms import FullPath, SharedAccountSettings
from apps.experiments.platforms.slurm import sightings
from apps.experiments.platforms.slurm.sightings import Sighting
from apps.runners import transport
from apps.runners.daemon.wire import Answer
from apps.runners.models import Host
from apps.runners.running import isolation

INHERITED = ["SLURM_CONF", "SLURM_CONF_SERVER", "LD_LIBRARY_PATH", "USER", "LOGNAME"]
SECONDS = 15  # Slurm gives up on a controller after 10


class SlurmSettings(SharedAccountSettings):
    programs: FullPath | None = Field(None, description="The folder of sbatch, if it is not on a machine's PATH.")
    config: FullPath | None = Field(None, description="A slurm.conf. By default, each machine's own.")


class SlurmFailed(Exception):
    pass


class Cluster:
    def __init__(self, runner: str, settings: SlurmSettings) -> None:
        self.runner = transport.connect(runner)
        offset = Host.objects.filter(pk=runner).values_list("clock_offset_ms", flat=True).first()
        self.clock_offset = round((offset or 0) / 1000)
        self.env = {**isolation.clean_environment(runner), "HOME": transport.machine(runner)["account_home"]}
        if settings.programs:
            self.env["PATH"] = f"{settings.programs}:{self.env['PATH']}"
        if settings.config:
            self.env["SLURM_CONF"] = settings.config

    def run(self, *argv: str, seconds: float = SECONDS, **variables: str) -> Answer:
        try:
            return self.runner.ask(list(argv), self.env | variables, INHERITED, seconds)
        except FileNotFoundError:
            raise SlurmFailed(f"{argv[0]} is not on the PATH of that machine's account.") from None

    def output(self, *argv: str, ignore_error: str = "\0", seconds: float = SECONDS) -> str:
        """Run a command, and return its output. A failure whose message contains `ignore_error` is not an error."""
        answer = self.run(*argv, seconds=seconds, **sightings.VARIABLES)
        if answer["exit_code"] and ignore_error not in answer["stderr"]:
            raise SlurmFailed(f"{argv[0]} failed: {answer['stderr'].strip()[-500:] or answer['stdout'].strip()[-500:]}")
        return answer["stdout"]

    def queue(self, *choice: str, seconds: float = SECONDS) -> dict[str, list[Sighting]]:
        output = self.output(*sightings.SQUEUE, *choice, ignore_error="Invalid job id", seconds=seconds)
        return _read(sightings.from_squeue, output)

    def history(self, *choice: str) -> dict[str, list[Sighting]]:
        output = self.output(*sightings.SACCT, *choice, ignore_error="accounting storage is disabled")
        return _read(sightings.from_sacct, output)


def _read(parse: Callable[[str], dict[str, list[Sighting]]], output: str) -> dict[str, list[Sighting]]:
    try:
        return parse(output)
    except ValueError as error:
        raise SlurmFailed(f"Slurm's answer cannot be read: {error}") from error


def unreadable(rows: Sequence[Sighting]) -> SlurmFailed | None:
    """The failure of one job's query, if a row of that job could not be parsed."""
    odd = next((row for row in rows if row.state == sightings.UNREADABLE), None)
    return SlurmFailed(f"Slurm's answer cannot be read: {odd.words[:200]}") if odd else None


def jobs_option(ids: Collection[str]) -> str:
    return f"--jobs={','.join(ids)}"
