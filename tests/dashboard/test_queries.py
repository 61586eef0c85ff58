from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.accounts import tokens
from apps.accounts.users import create_user
from apps.benchmarks import dispatch
from apps.benchmarks.arguments import PrepareArguments
from apps.campaigns import compare
from apps.campaigns.arguments import RunArguments as TwoCommands
from apps.experiments import commands
from apps.experiments.arguments import RunArguments
from apps.knowledge import library
from apps.knowledge.arguments import AddArguments
from apps.methods import authorizations
from apps.methods.call import Call
from apps.projects import organise
from apps.projects.arguments import ProjectArguments, SessionArguments
from apps.runners import catalog
from apps.runners.arguments import NewHost
from apps.runners.models import Environment
from tests.access import table
from tests.access.world import a_world  # noqa: F401 - a fixture
from tests.bench import Bench
from tests.methods.cast import Cast


def add_one_of_each(world, bench, desk, name):
    caller, session, project = desk.caller, desk.session, desk.project
    organise.create_project(caller, ProjectArguments(name=name))
    organise.create_session(caller, project, SessionArguments(title=name))
    organise.set_role(caller, project, create_user(name), "viewer")
    tokens.issue(caller.user)
    desk.profile(name)
    machine = {"name": name, "endpoint": {"host": "127.0.0.1", "port": world.ids["port"]}, "username": name}
    catalog.register(caller, NewHost.parse(machine | {"password": "p"}))
    Environment.objects.create(name=name, runner="local", language="python", created_by=caller.user).revisions.create(
        number=1, action="create", asked=[], state="failed", created_by=caller.user
    )
    bench.round()
    Bench(bench.folder.with_name(name), caller).start().round()
    compare.compare(caller, TwoCommands(**table.PAIR))
    desk.turn(desk.task(), lambda agent: [agent.submit(f"{name}-{state}", group="g") for state in ("live", "ended")])
    desk.end(f"{name}-ended")
    commands.run(caller, session, RunArguments(args=["true"]))
    session.syncs.create(direction="push", paths=[], overwrite=False, created_by=caller.user, state="failed")
    library.add(caller, project, AddArguments(name=f"{name}.md"), name.encode())
    dispatch.prepare(caller, PrepareArguments(**table.JOB))
    Cast.create(caller, "raven-host", scope_id=name)
    world.cast.specialist_b.specialist_step(nodeId="n", instanceId="b", operation="run_python", payload={})
    authorizations.ask(call := Call(world.cast.scope), "run", name, {"code": name}, call.cite("configuration"))


def test_no_page_or_list_asks_more_queries_as_it_grows(world, bench, desk, client):
    client.force_login(desk.caller.user)

    def queries(url):
        with CaptureQueriesContext(connection) as asked:
            client.get(url, {"group": "g"})
        return len(asked)

    urls = [world.url(route[4:]) for route in table.ROUTES if route.startswith("GET") and "schema" not in route]
    add_one_of_each(world, bench, desk, "second")
    before = {url: queries(url) for url in urls}
    add_one_of_each(world, bench, desk, "third")
    assert {url: (count, now) for url, count in before.items() if (now := queries(url)) > count} == {}
