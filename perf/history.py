"""For `manage shell`: put a lab's people and its past straight into the database."""

from datetime import timedelta

from django.db import connection, transaction
from django.db.models import F
from django.db.models.expressions import RawSQL
from django.test import Client
from django.utils import timezone

from apps.accounts import tokens
from apps.accounts.users import console_caller, create_user
from apps.agents.models import Awaited, Task
from apps.experiments.models import Account, Experiment, Resource
from apps.ledger.models import Event
from apps.projects import organise
from apps.projects.arguments import ProjectArguments, SessionArguments

IN_A_TASK = 20


def members(count, projects):
    """Editors, each with a Session of their own. They are dealt to the Projects in turn."""
    made = [_member(f"member-{number}") for number in range(projects)]
    made += [_member(f"member-{number}", made[number % projects][1].project) for number in range(projects, count)]
    return [_credentials(*one) for one in made]


def stamps():
    """When each event was committed. SQLite does not say, so there it is the earlier time at which it was made."""
    at = RawSQL("pg_xact_commit_timestamp(xmin)", []) if connection.vendor == "postgresql" else F("created_at")
    return [(row.subject, row.kind, row.at.timestamp()) for row in Event.objects.annotate(at=at)]


def make(experiments):
    """In groups of 20, of which only the last is still live."""
    member, session = _member("member")
    account = Account.objects.create(platform="runner", name="local")
    for left in reversed(range(experiments // IN_A_TASK)):
        task = _group(session, member, account, f"sweep-{left}", live=not left)
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE" if connection.vendor == "postgresql" else "SELECT 1")  # as autovacuum would
    return _credentials(member, session) | {"task": task.id, "group": task.title}


def _member(name, project=None):
    caller = console_caller()
    project = project or organise.create_project(caller, ProjectArguments(name=name))
    organise.set_role(caller, project, member := create_user(name), "editor")
    return member, organise.create_session(caller, project, SessionArguments(title=name))


def _credentials(member, session):
    (client := Client()).force_login(member)
    headers = {
        "Authorization": f"Bearer {tokens.issue(member, experiment_mcp=True)[1]}",
        "Cookie": "; ".join(cookie.OutputString([]) for cookie in client.cookies.values()),
    }
    return {"project": session.project_id, "session": session.id, "headers": headers}


@transaction.atomic
def _group(session, user, account, name, live):
    now, project = timezone.now(), session.project
    owner = {"project": project, "session": session, "created_by": user, "runner": "local", "directory": "."}
    task = Task.objects.create(title=name, state="waiting" if live else "completed", **owner)
    same = {"task": task, "status": "running" if live else "succeeded", "ended_at": None if live else now}
    facts = {"project": project, "account": account, "kind": "job", "workspace": "local", "args": ["train.sh"]}
    facts |= {"cpus": 1, "gpus": 1, "started_at": now - timedelta(hours=1), "final_gpu_hours": None if live else 1}
    resources = Resource.objects.bulk_create(
        Resource(name=f"{name}-{number}", **same, **facts) for number in range(IN_A_TASK)
    )
    made = Experiment.objects.bulk_create(
        Experiment(resource=row, session=session, title=row.name, required=True, group=name, **same)
        for row in resources
    )
    Awaited.objects.bulk_create(
        Awaited(task=task, target_id=one.id, required=True, checked_at=now, status=one.status) for one in made
    )
    Event.objects.bulk_create(
        Event(stream=project.id, subject=one.id, kind=f"experiment.{kind}")
        for kind in ("queued", "running", "succeeded")[: 3 - live]
        for one in made
    )
    return task
