"""Send resources to their platforms, and poll them."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Prefetch, QuerySet
from django.utils import timezone

from apps import memo
from apps.accounts import vault
from apps.agents.models import Task
from apps.errors import Refusal
from apps.experiments.artifacts import keeping
from apps.experiments.lifecycle import follow, handles, poll_schedule, query_failures, settle
from apps.experiments.models import Account, Experiment, Resource
from apps.experiments.platforms import Handle, Missing, Observation, Platform, Rejected, registry
from apps.experiments.rules.outcome import ENDED, LIVE, Status
from apps.ledger import events, leases, queue
from apps.runners import transport
from apps.runners.models import LAB
from apps.runners.running import supervisor

MAX_COSTLY_LOGS, MAX_FAILED_SEARCHES = 2, 3  # in one poll
RECORDED_TOGETHER = 10
CONFIRM_AFTER = timedelta(seconds=3)  # from sending a cancel to the poll that confirms it

Finding = tuple[Resource, settle.Update, str]  # with the end of its log


def send(resource: Resource, platform: Platform) -> None:
    """Create the resource on its platform. `sent_at` is stored first, so no crash or second caller sends it twice."""
    now = timezone.now()
    unsent = Resource.objects.filter(pk=resource.pk, sent_at=None, status=Status.SUBMISSION_UNKNOWN)
    if _is_unwanted(resource) and unsent.update(sent_at=now):
        settle.observe(resource, Observation(status="cancelled", answer="It was cancelled before it was sent."))
    elif unsent.update(sent_at=now, due_at=(booked := now + timedelta(seconds=platform.timeout_seconds + 1))):
        try:
            settle.observe(resource, platform.create(_with_args(resource)))
        except Rejected as rejection:
            settle.reject(resource, str(rejection))
        except Exception as error:
            query_failures.record([resource], error)
        else:  # unless it was woken meanwhile
            _rows([resource]).filter(due_at=booked).update(due_at=poll_schedule.upcoming(resource.account_id))
        if Resource.objects.filter(pk=resource.pk, cancel_asked_at__isnull=False).exists():
            wake(resource.pk)


def wake(*resource_ids: str) -> None:
    """Poll these resources now, and send those that have not been sent."""
    rows = Resource.objects.filter(pk__in=resource_ids)
    rows.update(due_at=timezone.now())
    for account_id in set(rows.order_by().values_list("account", flat=True)):
        queue.enqueue("experiments.poll", str(account_id))


def end_back_off(accounts: QuerySet[Account]) -> None:
    """Make these accounts' failing resources due now, since their platform may answer again."""
    backed_off = Resource.objects.filter(account__in=accounts, failures__gt=0, due_at__isnull=False)
    backed_off.update(due_at=timezone.now())


def scan() -> None:
    for account in Account.objects.exclude(lease_holder=""):
        if not leases.is_held(account):  # its poller died after postponing resources that it had not yet recorded
            account.resources.filter(due_at=poll_schedule.upcoming(account.pk)).update(due_at=timezone.now())
    queue.enqueue_due("experiments.poll", Account.objects.filter(resources__due_at__lte=timezone.now()).distinct())


def poll(account_id: int) -> None:
    accounts = Account.objects.filter(pk=account_id)
    # The loop catches what became due while the lease was being given up.
    while Resource.objects.filter(account=account_id, due_at__lte=timezone.now()).exists():
        with leases.hold(accounts) as lease:
            if lease is None:
                return
            began = time.monotonic()
            Poll(accounts.get()).run()
            accounts.update(polled_at=timezone.now(), poll_seconds=time.monotonic() - began)
            events.announce(LAB, f"account_{account_id}", "platform.polled")


def stand_in() -> None:
    """Poll every account from this process, if no server is running."""
    if not supervisor.is_running():
        supervisor.watch_all_once()
        for account_id in Account.objects.values_list("pk", flat=True):
            poll(account_id)
            follow.follow(account_id)
        keeping.keep_due()


class Poll:
    """One poll of an account's due resources. It costs a few database queries for each batch and each change."""

    platform: Platform
    machine_is_gone = False

    def __init__(self, account: Account) -> None:
        self.account, self.began = account, timezone.now()
        self.logs_read = self.searches_failed = 0
        self.failure: Exception | None = None  # once the platform has failed, it is not asked again in this poll
        self.failed: dict[Resource, Exception] = {}

    def run(self) -> None:
        size = Platform.batch_size
        try:
            self.platform = registry.get(self.account.platform)
            size = self.platform.batch_size
            self.machine_is_gone = self.platform.on_runners and transport.is_gone(self.account.name)
        except Refusal as refusal:
            self.failure = refusal
        while self._take_batch(size):
            pass

    def _take_batch(self, size: int) -> bool:
        live = Experiment.objects.filter(status__in=LIVE).only(*settle.READ_FIELDS)
        tasks = Task.objects.only("project", "session", "directory", "runner", "profile")
        due = self.account.resources.filter(due_at__lte=self.began).defer("args").order_by("due_at")
        batch = list(due.prefetch_related(Prefetch("task", tasks), Prefetch("experiments", live, "live"))[:size])
        # Rescheduled before the query, so that a `wake` during it is not overwritten.
        _rows(batch).update(due_at=poll_schedule.upcoming(self.account.pk))
        with memo.one_pass():
            unchanged = self._query([resource for resource in batch if resource.status != Status.SUBMISSION_UNKNOWN])
            for resource in batch:
                try:
                    if resource.status == Status.SUBMISSION_UNKNOWN:
                        self._reconcile(resource)
                except Exception as error:
                    self.failed[resource] = error
        cancelled = [resource for resource in batch if self._send_cancel(resource)]
        query_failures.clear([resource for resource in unchanged if resource.failures and resource not in self.failed])
        self._record_failures()
        _rows(cancelled).filter(failures=0).update(due_at=timezone.now() + CONFIRM_AFTER)
        return len(batch) == size

    def _record_failures(self) -> None:
        alike = defaultdict(list)
        for resource, error in self.failed.items():
            alike[str(error)].append(resource)
        for resources in alike.values():
            gone = Missing("Its machine was deleted from the catalog.")  # so it will never answer
            query_failures.record(resources, gone if self.machine_is_gone else self.failed[resources[0]])
        self.failed.clear()

    def _query(self, batch: list[Resource]) -> list[Resource]:
        """Query a batch and record the changes. Returns the resources that have none."""
        answers, unchanged = self._ask([resource for resource in batch if resource.status not in ENDED]), []
        found: dict[str, list[Finding]] = defaultdict(list)  # by Project
        left_out = self.failure or LookupError("The platform's answer left it out.")
        # Failures come first, since theirs are the logs that are most worth a costly read.
        for resource in sorted(batch, key=lambda row: getattr(answers.get(row.id), "status", "") != Status.FAILED):
            # One that has ended is due while a completion file is awaited, or when it has just been registered.
            answer = None if resource.status in ENDED else answers.get(resource.id, left_out)
            try:
                seen = answer if isinstance(answer, Observation) else None
                news = settle.evaluate(resource, seen, vars(resource).pop("live"), answered=seen is answer)
                if news:
                    found[resource.project_id].append((resource, news, self._log_of(resource) if news.ends_any else ""))
                if isinstance(answer, Exception):
                    self.failed[resource] = answer
                elif not news:
                    unchanged.append(resource)
            except Exception as error:  # one bad row must not jam the rest
                self.failed[resource] = error
            if len(found[resource.project_id]) == RECORDED_TOGETHER:
                self._record(found.pop(resource.project_id))
        for findings in filter(None, found.values()):
            self._record(findings)
        _rows(unchanged).update(polled_at=timezone.now())
        return unchanged

    def _record(self, findings: list[Finding]) -> None:
        """Record one Project's changes in one transaction. Taking its lock for each, a poller would fall behind."""
        with transaction.atomic():
            for resource, news, tail in findings:
                try:
                    settle.record(resource, news, tail)
                except (OperationalError, InterfaceError):
                    raise
                except Exception as error:  # which has undone only its own changes
                    self.failed[resource] = error

    def _ask(self, resources: list[Resource]) -> Mapping[str, Observation | Exception]:
        try:
            if resources and not self.failure:
                return self.platform.query(list(map(handles.handle_of, resources)))
        except Exception as error:
            self.failure = error
        return {}

    def _log_of(self, resource: Resource) -> str:
        self.logs_read += 1
        spent = self.failure or (not self.platform.cheap_logs and self.logs_read > MAX_COSTLY_LOGS)
        return "" if spent else settle.log_tail(resource)

    def _reconcile(self, resource: Resource) -> None:
        if self.failure:
            raise self.failure
        if (timezone.now() - self.began).total_seconds() > poll_schedule.period():
            return  # the next poll is due, and goes on with these after its query
        if resource.sent_at is None:
            send(resource, self.platform)
            return
        try:
            found = self.platform.reconcile(dataclasses.replace(_with_args(resource), unwanted=_is_unwanted(resource)))
        except Rejected as rejection:
            settle.reject(resource, str(rejection))
            return
        except Exception as error:
            self.searches_failed += 1
            self.failure = error if self.searches_failed == MAX_FAILED_SEARCHES else None
            raise
        if found is None:
            raise LookupError("The platform has nothing of that name, and may or may not have taken the submission.")
        settle.observe(resource, found)

    def _send_cancel(self, resource: Resource) -> bool:
        """Send a requested cancel to the platform, even while queries fail. True if it was sent."""
        stoppable = resource.status not in (Status.SUBMISSION_UNKNOWN, *ENDED)
        if resource.cancel_sent or not (resource.cancel_asked_at and stoppable):
            return False
        try:
            handles.platform_of(resource).cancel(handles.handle_of(resource))
        except Exception as error:
            self.failed.setdefault(resource, error)
            return False
        return bool(_rows([resource]).filter(cancel_asked_at=resource.cancel_asked_at).update(cancel_sent=True))


def _rows(resources: Sequence[Resource]) -> QuerySet[Resource]:
    return Resource.objects.filter(pk__in=[resource.pk for resource in resources])


def _with_args(resource: Resource) -> Handle:
    env = vault.unseal(resource.sealed_env) if resource.sealed_env else {}
    return dataclasses.replace(handles.handle_of(resource), args=resource.args, env=env)


def _is_unwanted(resource: Resource) -> bool:
    return not resource.experiments.filter(ended_at=None, resource__cancel_asked_at=None).exists()
