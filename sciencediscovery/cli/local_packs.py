"""Task packs and dispatch jobs in this machine's data directory. See remote_packs.py for the other way."""

from apps.benchmarks import catalogue, dispatch, use
from apps.benchmarks.arguments import (
    BindArguments,
    PackRunArguments,
    PrepareArguments,
    RecordArguments,
    SessionArguments,
    ShowArguments,
)
from apps.campaigns import status
from sciencediscovery.cli.lab import Progress, Reply
from sciencediscovery.cli.local import LocalLab


class LocalPacks(LocalLab):
    def catalogue(self) -> Reply:
        return catalogue.describe().plain()

    def show(self, arguments: ShowArguments) -> Reply:
        return use.show(self.caller, arguments).plain()

    def run_pack(self, arguments: PackRunArguments, wait: Progress | None) -> Reply:
        return self.follow_run(use.run(self.caller, arguments), wait)

    def start_pack(self, arguments: SessionArguments) -> Reply:
        return status.report(use.start_campaign(self.caller, arguments)).plain()

    def change_folders(self, path: str, *, remove: bool) -> Reply:
        (catalogue.unregister if remove else catalogue.register)(self.caller, path)
        return self.catalogue()

    def prepare(self, arguments: PrepareArguments) -> Reply:
        return dispatch.prepare(self.caller, arguments).plain()

    def dispatch(self, job_id: str) -> Reply:
        return dispatch.dispatch(self.caller, dispatch.get_job(self.caller, job_id)).plain()

    def bind(self, job_id: str, arguments: BindArguments) -> Reply:
        return dispatch.bind(self.caller, dispatch.get_job(self.caller, job_id), arguments).plain()

    def record(self, job_id: str, arguments: RecordArguments) -> Reply:
        return dispatch.record(self.caller, dispatch.get_job(self.caller, job_id), arguments).plain()

    def job(self, job_id: str) -> Reply:
        return dispatch.describe(dispatch.get_job(self.caller, job_id)).plain()
