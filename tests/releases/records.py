"""At least one row of every model, and what a later release must find of them."""

import pytest
from django.apps import apps
from django.test import Client
from django.utils import timezone

from apps.accounts.models import SignInTry
from apps.accounts.users import console_caller
from apps.agents.models import Closure
from apps.benchmarks import dispatch
from apps.benchmarks.arguments import BindArguments, RecordArguments
from apps.benchmarks.models import DispatchJob
from apps.campaigns import advance, autopilot, consult
from apps.campaigns.arguments import AutoArguments, KnowledgeArguments
from apps.campaigns.models import Attempt, Campaign
from apps.experiments import commands
from apps.experiments.models import Policy, Setup
from apps.knowledge.models import Passage, Vector
from apps.methods.models import Link, Pace
from apps.projects import locations
from apps.runners.models import PackageSources
from tests import sample
from tests.access import table
from tests.access.world import World
from tests.bench import Bench
from tests.desk import Desk
from tests.releases import survey

CLOSED_PORT = 9  # the script's network has only loopback, and nothing listens on it


def make(folder):
    caller = console_caller()
    bench, desk = Bench(folder, caller), Desk(caller, pytest.MonkeyPatch())
    bench.directory = desk.session.workspace / "campaign"  # so that the backup has it
    world = World(bench, desk, CLOSED_PORT)
    _end_the_work(world, desk)
    _a_whole_campaign(bench, desk)
    _the_rest(world, desk, folder)
    ours = [model for model in apps.get_models() if model.__module__.startswith("apps.")]
    lacking = [model._meta.label for model in ours if not model.objects.exists()]
    assert not lacking, f"Add a row of each to {__name__}: {lacking}"

    urls = {world.url(route[4:]) for route in table.ROUTES if route.startswith("GET ")}
    urls |= {
        row.get_absolute_url() for model in ours if hasattr(model, "get_absolute_url") for row in model.objects.all()
    }
    urls -= {"/api/schema", "/healthz"}  # they hold no record
    client = survey.signed_in(Client())
    return survey.facts() | {"pages": [url for url in sorted(urls) if survey.status(client, url) == 200]}


def _end_the_work(world, desk):
    """But for the Tasks and a method's job, which a later release must take up."""
    for attempt in Attempt.objects.filter(verdict=""):
        sample.eventually(lambda id=attempt.id: advance.advance(id) or Attempt.objects.get(pk=id).verdict)
    commands.wait_briefly(commands.get_command(desk.caller, world.ids["command"]), 20)
    desk.turn(world.task, lambda agent: agent.call("get_result", id=world.ids["experiment"]))


def _a_whole_campaign(bench, desk):
    bench.start(directory=None, repetitions=None).check()
    consult.deliver(bench.caller, bench.campaign, KnowledgeArguments(query="profile a loop", context_bytes=2000))
    bench.edit(5).round(hypothesis="Halve it")
    bench.edit(5, "raise ValueError").round(hypothesis="Break it")
    bench.resume()
    bench.final()
    unfinished = Campaign.objects.get(state="active")
    autopilot.engage(bench.caller, unfinished, AutoArguments(agent="worker"))


def _the_rest(world, desk, folder):
    job = DispatchJob.objects.get()
    dispatch.dispatch(desk.caller, job)
    dispatch.bind(desk.caller, job, BindArguments(host="h", session_id="s", receipt="r"))
    dispatch.record(desk.caller, job, RecordArguments(observation="It ran."))
    desk.project.choices.create(host_id=world.ids["host"])
    locations.note_use(desk.session, world.ids["host"])
    desk.project.roots.create(path=str(folder / "repo"))
    SignInTry.objects.create(name_digest="0" * 40, address="127.0.0.1")
    PackageSources.objects.create(conda_channels=["conda-forge"])
    Closure.objects.create(project=desk.project, group="closed", task=world.task)
    Policy.objects.create(project=desk.project, gpu_hours_cap=10)
    Setup.objects.create(name="slurm", enabled=False)
    Vector.objects.create(passage=Passage.objects.first(), model="none", values=b"\x00\x3c\x00\x00")
    Link.objects.create(scope=world.cast.scope, tail="a", relation="cites", head="b")
    Pace.objects.create(service="arxiv", next_at=timezone.now())
