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
from apps.campaigns.arguments import AutoArguments, KnowledgeArguments
from apps.campaigns.attempts import advance, autopilot, consult
from apps.campaigns.models import Attempt, Campaign
from apps.experiments import commands
from apps.experiments.artifacts import keeping
from apps.experiments.models import Artifacts, Policy, Setup
from apps.knowledge.models import Passage, Vector
from apps.methods.models import Link, Pace
from apps.projects.storage import locations, private_paths
from apps.runners.models import PackageSources, Sharing
from tests import sample
from tests.access import table
from tests.access.world import World
from tests.campaign_driver import CampaignDriver
from tests.fake_agents import FakeAgents, Outsider
from tests.releases import survey
from tests.sweeps.driver import SweepDriver

CLOSED_PORT = 9  # the script's network has only loopback, and nothing listens on it


def make(folder):
    caller = console_caller()
    campaign_driver, fake_agents = CampaignDriver(folder, caller), FakeAgents(caller, pytest.MonkeyPatch())
    campaign_driver.directory = fake_agents.session.workspace / "campaign"  # so that the backup has it
    world = World(campaign_driver, fake_agents, CLOSED_PORT)
    _end_the_work(world, fake_agents)
    _a_whole_campaign(campaign_driver, fake_agents)
    _a_whole_sweep(fake_agents)
    _the_rest(world, fake_agents, folder)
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


def _end_the_work(world, fake_agents):
    """But for the Tasks and a method's job, which a later release must take up."""
    for attempt in Attempt.objects.filter(verdict=""):
        sample.eventually(lambda id=attempt.id: advance.advance(id) or Attempt.objects.get(pk=id).verdict)
    commands.wait_briefly(commands.get_command(fake_agents.caller, world.ids["command"]), 20)
    fake_agents.turn(world.task, lambda agent: agent.call("get_result", id=world.ids["experiment"]))


def _a_whole_campaign(campaign_driver, fake_agents):
    campaign_driver.start(directory=None, repetitions=None).check()
    consult.deliver(
        campaign_driver.caller, campaign_driver.campaign, KnowledgeArguments(query="profile a loop", context_bytes=2000)
    )
    campaign_driver.edit(5).round(hypothesis="Halve it")
    campaign_driver.edit(5, "raise ValueError").round(hypothesis="Break it")
    campaign_driver.resume()
    campaign_driver.final()
    unfinished = Campaign.objects.get(state="active")
    autopilot.engage(campaign_driver.caller, unfinished, AutoArguments(agent="worker"))


def _a_whole_sweep(fake_agents):
    """Its one trial has code, a secret, a curve, a stored log and an artifact."""
    agent = Outsider(fake_agents)
    script = 'seq 1000; echo "{\\"loss\\": $1}" | tee "$2" >> "$SCIENCEDISCOVERY_METRICS"\n'
    sample.write(agent.directory, {"train.sh": script})
    given = {"args": ["sh", "train.sh", "{param:lr}", "{trial}.json"], "outputs": ["{trial}.json"], "group": "kept"}
    sweep = SweepDriver(
        fake_agents, agent, platform="runner", trials=1, env={"HF_TOKEN": "made-up-for-a-fixture"}, **given
    )
    sample.eventually(lambda: sweep.look().row.has_ended)
    keeping.keep_due()
    assert (sweep.row.status, Artifacts.objects.get().files) == ("succeeded", 1)


def _the_rest(world, fake_agents, folder):
    job = DispatchJob.objects.get()
    dispatch.dispatch(fake_agents.caller, job)
    dispatch.bind(fake_agents.caller, job, BindArguments(host="h", session_id="s", receipt="r"))
    dispatch.record(fake_agents.caller, job, RecordArguments(observation="It ran."))
    fake_agents.project.choices.create(host_id=world.ids["host"])
    locations.note_use(fake_agents.session, world.ids["host"])
    fake_agents.project.roots.create(path=str(folder / "repo"))
    private_paths.add(folder / "held out", private_paths.Kind.SECRET)
    Sharing.objects.create(runner="local")
    SignInTry.objects.create(name_digest="0" * 40, address="127.0.0.1")
    PackageSources.objects.create(conda_channels=["conda-forge"])
    Closure.objects.create(project=fake_agents.project, group="closed", task=world.task)
    Policy.objects.create(project=fake_agents.project, gpu_hours_cap=10)
    Setup.objects.create(name="slurm", enabled=False)
    Vector.objects.create(passage=Passage.objects.first(), model="none", values=b"\x00\x3c\x00\x00")
    Link.objects.create(scope=world.cast.scope, tail="a", relation="cites", head="b")
    Pace.objects.create(service="arxiv", next_at=timezone.now())
