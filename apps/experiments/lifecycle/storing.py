"""Store planned experiments, with a few queries for any number of them."""

import dataclasses
import functools
from collections.abc import Sequence
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts import vault
from apps.agents.lifecycle import state
from apps.agents.models import Task
from apps.agents.waking import awaiting
from apps.errors import Conflict, Forbidden, Refusal
from apps.experiments.accounting import policy
from apps.experiments.lifecycle import watch
from apps.experiments.lifecycle.drafts import Draft, Planner
from apps.experiments.models import Account, Experiment, Feed, Resource
from apps.experiments.rules.outcome import ENDED, LIVE, Status
from apps.ledger import events, requests
from apps.ledger.requests import Asked


def store(planner: Planner, drafts: Sequence[tuple[Asked, Draft]]) -> list[str | Refusal]:
    """For each, the id of the experiment that its request has made, now or before. Their request ids must differ."""
    task, outcomes, accepted = planner.task, list[str | Refusal](), list[tuple[Asked, Draft]]()
    with state.changing(task):  # every writer of these requests holds this lock
        earlier, rows = requests.Earlier([asked for asked, _ in drafts]), _Rows(task)
        for asked, draft in drafts:
            try:
                if (receipt := earlier.replay(asked)) is None:
                    draft.experiment.resource = rows.resource_of(draft)
                    accepted.append((asked, draft))
                outcomes.append(receipt["experiment"] if receipt else draft.experiment.id)
            except Refusal as refusal:
                outcomes.append(refusal)
        if accepted:
            Resource.objects.bulk_create(rows.resources)
            Feed.objects.bulk_create(rows.feeds)
            _save(planner, [draft for _, draft in accepted])
            requests.record([(asked, {"experiment": draft.experiment.id}) for asked, draft in accepted])
    return outcomes


def _save(planner: Planner, drafts: list[Draft]) -> None:
    task, awaited = planner.task, []
    Experiment.objects.bulk_create([draft.experiment for draft in drafts])
    for draft in drafts:
        experiment, minutes = draft.experiment, draft.options.check_interval_minutes
        shown = {"title": experiment.title, "link": experiment.get_absolute_url(), "status": experiment.status}
        awaited.append(awaiting.draft(task, experiment.id, required=experiment.required, minutes=minutes, **shown))
        if not draft.args:
            watch.wake(experiment.resource_id)
    kind = "experiment.submitted" if drafts[0].args else "experiment.registered"  # a batch has only submissions
    events.append_to_each(task.project_id, [draft.experiment.id for draft in drafts], kind, planner.caller)
    awaiting.register_all(task, awaited)


class _Rows:
    """The resources to create, and the checks that need the Project's lock."""

    def __init__(self, task: Task) -> None:
        self.task, self.resources, self.feeds = task, list[Resource](), list[Feed]()
        self._names: set[tuple[object, ...]] = set()
        self._account = functools.cache(lambda kind, name: Account.objects.get_or_create(platform=kind, name=name)[0])
        self._require_room = functools.cache(lambda gpus: policy.require_room(task.project_id, wants_gpus=gpus))

    def resource_of(self, draft: Draft) -> Resource:
        experiment, identity = draft.experiment, draft.identity
        if experiment.completion_file:
            promised = Experiment.objects.filter(run_id=experiment.run_id, completion_file=experiment.completion_file)
            if promised.exists():
                message = "Another Task has used that path and run id. Send a new request_id."
                raise Conflict("completion_file_used", message)
        account = self._account(draft.platform_name, identity.account)
        if draft.args:
            self._require_free_name(draft, account)
            self._require_room(bool(identity.gpus))
        elif known := self._registered(draft, account):
            return known
        fields = dataclasses.asdict(identity) | {"account": account, "args": draft.args, "reach": draft.reach}
        fields |= {"run_id": experiment.run_id, "status": experiment.status}
        fields |= {"folder": draft.folder, "sealed_env": vault.seal(draft.env) if draft.env else ""}
        del fields["alive"]
        # Whoever stores a submission normally sends it at once. If that process dies first, the scan does.
        due_at = timezone.now() + timedelta(seconds=2)
        self.resources.append(
            resource := Resource(project_id=self.task.project_id, task=self.task, due_at=due_at, **fields)
        )
        self.feeds += [Feed(resource=resource)] if draft.args and draft.platform.follow_seconds else []
        self._names.add((account.pk, identity.kind, identity.workspace, identity.name))
        return resource

    def _require_free_name(self, draft: Draft, account: Account) -> None:
        identity = draft.identity
        if identity.name == draft.experiment.id:
            return
        alike, named = _alike(draft, account), f"{identity.kind} named {identity.name!r}"
        is_in_batch = (account.pk, identity.kind, identity.workspace, identity.name) in self._names
        if is_in_batch or alike.filter(project=self.task.project_id).exists():
            advice = "Choose another name, or watch that one with sii_register_experiment."
            raise Conflict("name_taken", f"A {named} was created in this Project before. {advice}")
        # A search by name could not tell the two apart.
        if not draft.platform.unique_names and alike.filter(status__in=LIVE).exists():
            raise Conflict("name_taken", f"Another Project has a {named}. Choose another name.")

    def _registered(self, draft: Draft, account: Account) -> Resource | None:
        """The Project's row for a resource that is being registered, unless that has been started again since."""
        identity, alike = draft.identity, _alike(draft, account)
        resource = alike.filter(project=self.task.project_id).first()
        creator = alike.filter(args__isnull=False).values_list("project", flat=True).first()  # the newest
        if creator not in (None, self.task.project_id) and (identity.alive or not resource):
            raise Forbidden("other_project", f"Another Project created the {identity.kind} {identity.name!r}.")
        return None if resource and identity.alive and resource.status in ENDED else resource


def _alike(draft: Draft, account: Account) -> QuerySet[Resource]:
    identity = draft.identity
    rows = account.resources.filter(kind=identity.kind, workspace=identity.workspace, name=identity.name)
    return rows.exclude(status=Status.REJECTED)
