"""Profiles, Tasks and experiments in this machine's data directory. Arguments and replies are plain data."""

from typing import Any

from apps.accounts.users import console_caller
from apps.agents import access, create, finish, profiles, status, steer
from apps.agents.arguments import FinishArguments, ProfileArguments, ProfileSet, ResumeArguments, TaskArguments
from apps.experiments import access as experiment_access
from apps.experiments import by_hand, settle, stop, usage, watch
from apps.experiments import status as experiment_status
from apps.experiments.arguments import ByHand, RegisterByHand
from apps.experiments.documents import ExperimentRecord
from apps.experiments.models import Experiment
from apps.ledger import waiting
from apps.projects import organise
from apps.projects.organise import named_project
from apps.runners import supervise
from apps.waiting import results
from sciencediscovery.cli.flags import spell
from sciencediscovery.cli.lab import MOST_LISTED, Reply


class LocalWork:
    def __init__(self) -> None:
        self.caller = console_caller()

    def set_agent(self, project_id: str | None, given: dict[str, Any]) -> Reply:
        project = named_project(self.caller, project_id)
        if profile := project.profiles.filter(name=given["name"]).first():
            return profiles.describe(profiles.change_profile(self.caller, profile, given, spell)).plain()
        return profiles.describe(
            profiles.save_profile(self.caller, project, ProfileArguments.parse(given, spell))
        ).plain()

    def agents(self, project_id: str | None) -> Reply:
        return {
            "agents": [
                profiles.describe(profile).plain() for profile in named_project(self.caller, project_id).profiles.all()
            ]
        }

    def export_agents(self, project_id: str | None) -> Reply:
        return profiles.export_profiles(named_project(self.caller, project_id)).camel()

    def import_agents(self, project_id: str | None, document: object) -> Reply:
        profiles.import_profiles(self.caller, named_project(self.caller, project_id), ProfileSet.parse(document))
        return self.agents(project_id)

    def create_task(self, session_id: str | None, given: dict[str, Any]) -> Reply:
        session = organise.session_for_work(self.caller, session_id)
        return status.report(create.create_task(self.caller, session, TaskArguments.parse(given, spell))).plain()

    def tasks(self, **given: str | None) -> Reply:
        rows = access.find_tasks(self.caller, **given)
        return {"count": rows.count(), "tasks": [status.entry(task).plain() for task in rows[:MOST_LISTED]]}

    def task(self, task_id: str, action: str = "", given: dict[str, Any] | None = None) -> Reply:
        task = access.get_task(self.caller, task_id)
        if action == "resume":
            steer.resume(self.caller, task, ResumeArguments.parse(given, spell))
        elif action == "finish":
            finish.finish(self.caller, task, FinishArguments.parse(given, spell))
        elif action:
            {"pause": steer.pause, "cancel": steer.cancel, "close": steer.close_resident}[action](self.caller, task)
        task.refresh_from_db()
        return status.report(task).plain()

    def submit(self, given: dict[str, Any]) -> Reply:
        watch.stand_in()  # before the new job can overwrite an earlier one's completion file
        return experiment_status.report(by_hand.submit_by_hand(self.caller, ByHand.parse(given, spell))).plain()

    def register(self, given: dict[str, Any]) -> Reply:
        return self.experiment(by_hand.register_by_hand(self.caller, RegisterByHand.parse(given, spell)).id)

    def experiments(self, **given: str | None) -> Reply:
        watch.stand_in()
        rows = experiment_access.find_experiments(self.caller, **given)
        return {"count": rows.count(), "experiments": [ExperimentRecord.of(row).plain() for row in rows[:MOST_LISTED]]}

    def experiment(self, experiment_id: str, action: str = "") -> Reply:
        if action:
            {"cancel": stop.cancel, "abandon": stop.abandon}[action](self.caller, self._experiment(experiment_id))
        watch.stand_in()
        return experiment_status.report(self._experiment(experiment_id)).plain()

    def log(self, experiment_id: str) -> Reply:
        return {"text": settle.log_tail(self._experiment(experiment_id).resource, settle.LONG_TAIL)}

    def csv(self, project_id: str | None, group: str) -> str:
        return experiment_access.get_sweep(self.caller, named_project(self.caller, project_id), group).csv()

    def usage(self, project_id: str | None, days: int | None) -> Reply:
        watch.stand_in()
        return usage.Summary.of(named_project(self.caller, project_id).id, days).plain()

    def usage_csv(self, project_id: str | None, days: int | None) -> str:
        watch.stand_in()
        return usage.csv(named_project(self.caller, project_id).id, days)

    def wait(self, wanted: dict[str, Any]) -> Reply:
        with waiting.standing_in(watch.stand_in):
            return results.wait(self.caller, results.Wanted.parse(wanted, spell)).plain()

    def is_up(self) -> bool:
        return supervise.is_running()

    def _experiment(self, experiment_id: str) -> Experiment:
        return experiment_access.get_experiment(self.caller, experiment_id)
