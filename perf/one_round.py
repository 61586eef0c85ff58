"""For perf.platforms: `seed N` stores running Slurm jobs, and `poll` makes one round, as a worker would."""

import json
import resource
import sys
import time

from sciencediscovery import startup

startup.prepare()

from django.db import connection  # noqa: E402
from django.utils import timezone  # noqa: E402

from apps.accounts.users import console_caller  # noqa: E402
from apps.agents.arguments import StartArguments  # noqa: E402
from apps.agents.lifecycle import create  # noqa: E402
from apps.agents.models import Awaited  # noqa: E402
from apps.experiments.lifecycle import watch  # noqa: E402
from apps.experiments.models import Account, Experiment, Resource  # noqa: E402

IN_A_TASK = 100


def seed(count):
    account, now = Account.objects.create(platform="slurm", name="local"), timezone.now()
    for first in range(1, count + 1, IN_A_TASK):
        task, jobs = (
            create.start_task(console_caller(), StartArguments(title="A study")),
            range(first, first + IN_A_TASK),
        )
        same = {"task": task, "status": "running"}
        facts = {"kind": "job", "workspace": "local", "state": "RUNNING", "cpus": 1, "gpus": 0, "args": ["train.sh"]}
        facts |= {"project": task.project, "account": account, "sent_at": now, "started_at": now, "due_at": now}
        rows = [
            Resource(id=f"res_{job:020}", name=f"n{job}", native_id=job, memo={"name": f"n{job}"}, **same, **facts)
            for job in jobs
        ]
        Resource.objects.bulk_create(rows)
        made = Experiment.objects.bulk_create(
            Experiment(resource=row, session=task.session, title=row.name, required=True, **same) for row in rows
        )
        Awaited.objects.bulk_create(Awaited(target_id=one.id, required=True, checked_at=now, **same) for one in made)
    return {}


def poll():
    queries = 0

    def count(execute, *arguments):
        nonlocal queries
        queries += 1
        return execute(*arguments)

    Resource.objects.exclude(due_at=None).update(due_at=(due := timezone.now()))
    began = time.perf_counter()
    with connection.execute_wrapper(count):
        watch.poll(Account.objects.get().pk)
    seconds = time.perf_counter() - began
    assert not Resource.objects.filter(failures=0, due_at__isnull=False).exclude(polled_at__gte=due).exists()
    return {
        "seconds": seconds,
        "queries": queries,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


print(json.dumps(seed(int(sys.argv[2])) if sys.argv[1] == "seed" else poll()))
