"""Scopes in this machine's data directory. See remote_scopes.py for the other way."""

from apps.accounts.users import console_caller
from apps.methods import access, jobs, running, scopes
from apps.methods.arguments import CreateArguments, RollBackArguments
from apps.methods.biomni import serving
from sciencediscovery.cli.lab import MOST_LISTED, Reply


class LocalScopes:
    def __init__(self) -> None:
        self.caller = console_caller()

    def create(self, arguments: CreateArguments) -> Reply:
        return scopes.create(self.caller, arguments).plain()

    def scopes(self) -> Reply:
        rows = access.visible_scopes(self.caller)
        return {"count": rows.count(), "scopes": [scopes.entry(row).plain() for row in rows[:MOST_LISTED]]}

    def report(self, name: str) -> Reply:
        return scopes.report(access.get_scope(self.caller, name)).plain()

    def renew_tokens(self, name: str, *, shared: bool) -> Reply:
        return scopes.renew_tokens(self.caller, access.get_scope(self.caller, name), shared=shared).plain()

    def cancel_job(self, name: str, job_id: str) -> Reply:
        running.cancel(self.caller, job := jobs.get_job(access.get_scope(self.caller, name), job_id))
        return jobs.describe(job).plain()

    def roll_back(self, name: str, arguments: RollBackArguments) -> Reply:
        return serving.roll_back(self.caller, access.get_scope(self.caller, name), arguments).plain()
