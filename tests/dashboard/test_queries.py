from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.accounts import tokens
from apps.accounts.users import create_user
from apps.benchmarks import dispatch
from apps.benchmarks.arguments import PrepareArguments
from apps.campaigns.arguments import RunArguments as TwoCommands
from apps.campaigns.attempts import compare
from apps.experiments import commands
from apps.experiments.arguments import RunArguments
from apps.knowledge import library
from apps.knowledge.arguments import AddArguments
from apps.methods import authorizations
from apps.methods.protocol.call import Call
from apps.projects import organise
from apps.projects.arguments import ProjectArguments, SessionArguments
from apps.runners.arguments import NewHost
from apps.runners.machines import catalog
from apps.runners.models import Environment
from tests.access import table
from tests.access.world import a_world  # noqa: F401 - a fixture
from tests.campaign_driver import CampaignDriver
from tests.methods.cast import Cast


def add_one_of_each(world, campaign_driver, fake_agents, name):
    caller, session, project = fake_agents.caller, fake_agents.session, fake_agents.project
    organise.create_project(caller, ProjectArguments(name=name))
    organise.create_session(caller, project, SessionArguments(title=name))
    organise.set_role(caller, project, create_user(name), "viewer")
    tokens.issue(caller.user)
    fake_agents.profile(name)
    machine = {"name": name, "endpoint": {"host": "127.0.0.1", "port": world.ids["port"]}, "username": name}
    catalog.register(caller, NewHost.parse(machine | {"password": "p"}))
    Environment.objects.create(name=name, runner="local", language="python", created_by=caller.user).revisions.create(
        number=1, action="create", asked=[], state="failed", created_by=caller.user
    )
    campaign_driver.round()
    CampaignDriver(campaign_driver.folder.with_name(name), caller).start().round()
    compare.compare(caller, TwoCommands(**table.PAIR))
    fake_agents.turn(
        fake_agents.task(), lambda agent: [agent.submit(f"{name}-{state}", group="g") for state in ("live", "ended")]
    )
    fake_agents.end(f"{name}-ended")
    commands.run(caller, session, RunArguments(args=["true"]))
    session.syncs.create(direction="push", paths=[], overwrite=False, created_by=caller.user, state="failed")
    library.add(caller, project, AddArguments(name=f"{name}.md"), name.encode())
    dispatch.prepare(caller, PrepareArguments(**table.JOB))
    Cast.create(caller, "raven-host", scope_id=name)
    world.cast.specialist_b.specialist_step(nodeId="n", instanceId="b", operation="run_python", payload={})
    authorizations.ask(call := Call(world.cast.scope), "run", name, {"code": name}, call.cite("configuration"))


def test_no_page_or_list_asks_more_queries_as_it_grows(world, campaign_driver, fake_agents, client):
    client.force_login(fake_agents.caller.user)

    def queries(url):
        with CaptureQueriesContext(connection) as asked:
            client.get(url, {"group": "g"})
        return len(asked)

    urls = [world.url(route[4:]) for route in table.ROUTES if route.startswith("GET") and "schema" not in route]
    add_one_of_each(world, campaign_driver, fake_agents, "second")
    before = {url: queries(url) for url in urls}
    add_one_of_each(world, campaign_driver, fake_agents, "third")
    assert {url: (count, now) for url, count in before.items() if (now := queries(url)) > count} == {}
