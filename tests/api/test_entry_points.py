"""Each row of one table, through every entry point that its operation has. Each call is undone afterwards."""

import re
from typing import Any, NamedTuple

from django.urls import reverse
from pydantic.alias_generators import to_camel

from apps.accounts import tokens
from apps.accounts.models import Token
from apps.agents.models import Task
from apps.api.declare import as_flag, operation_of
from apps.api.operations import (
    accounts,
    agents,
    benchmarks,
    campaigns,
    experiments,
    knowledge,
    methods,
    platforms,
    projects,
    records,
    runners,
    tasks,
)
from apps.ledger.models import Event
from tests import fake_agents as mcp
from tests.access.world import a_world, undone  # noqa: F401 - a fixture

FLAGS = {"campaign": "--id", "scope": "--scope-id", "scope_job": "--job-id"}


class Row(NamedTuple):
    kind: type
    arguments: dict[str, Any]
    reply: dict[str, Any]  # some of its fields. `code` is that of a refusal
    event: str = ""  # that it leaves, by which a page's action is known to have worked


TABLE = [
    Row(accounts.CreateUser, {"name": "ada"}, {"user": "ada"}, "user.created"),
    Row(accounts.CreateUser, {"name": "a b"}, {"code": "invalid_user"}),
    Row(accounts.CreateToken, {"agent": True}, {"kind": "agent", "user": "admin"}, "token.issued"),
    Row(accounts.RevokeToken, {}, {}, "token.revoked"),
    Row(projects.CreateProject, {"name": "New"}, {"name": "New"}, "project.created"),
    Row(projects.SetMember, {"user": "nobody", "role": "Editor"}, {"code": "user_not_found"}),
    Row(projects.GrantFolder, {"folder": "/usr/share", "read_only": True}, {"read_only_roots": ["/usr/share"]}),
    Row(projects.CreateSession, {"title": "New"}, {"title": "New"}, "session.created"),
    Row(projects.ArchiveSession, {}, {"archived": True}, "session.archived"),
    Row(projects.FindSessions, {}, {"count": 1}),
    Row(agents.ListHarnesses, {}, {"count": 1}),
    Row(agents.AllowHarness, {"every_project": True}, {"every_project": True}, "harness.allowed"),
    Row(agents.WithdrawHarness, {}, {"code": "invalid_arguments"}),
    Row(agents.CreateAgent, {"name": "new", "harness": "claude", "resident": True}, {"resident": True}, "agent.saved"),
    Row(agents.DeleteAgent, {}, {"code": "agent_in_use"}),
    Row(tasks.CreateTask, {"agent": "worker", "prompt": "Go.", "max_turns": 3}, {"title": "Go."}, "task.created"),
    Row(tasks.FindTasks, {"state": "failed"}, {"count": 0}),
    Row(tasks.CancelTask, {}, {"state": "cancelled"}, "task.cancelled"),
    Row(tasks.PauseTask, {}, {"code": "not_our_agent"}),
    Row(tasks.FinishTask, {"summary": "Done."}, {"code": "results_outstanding"}),
    Row(tasks.ReopenForTasks, {}, {"code": "not_closed"}),
    Row(experiments.GetExperiment, {}, {"submission": "confirmed"}),
    Row(experiments.GetExperimentMetrics, {"max_points": 9}, {"series": {}}),
    Row(experiments.CancelExperiment, {}, {"submission": "confirmed"}, "experiment.cancel_asked"),
    Row(experiments.AbandonExperiment, {}, {"code": "fate_known"}),
    Row(experiments.KeepWaiting, {}, {"code": "nothing_asked"}),
    Row(experiments.ListExperiments, {"group": "g"}, {"count": 1}),
    Row(experiments.ListExperiments, {"where": "loss"}, {"code": "invalid_search"}),
    Row(experiments.SummariseUsage, {"days": 0}, {"code": "invalid_arguments"}),
    Row(records.GetCampaign, {}, {"completed_rounds": 1}),
    Row(records.ListCampaigns, {"state": "active"}, {"count": 1}),
    Row(records.ListHistory, {}, {"count": 1}),
    Row(campaigns.ResumeCampaign, {"reason": "Mended."}, {"code": "not_blocked"}),
    Row(campaigns.RecoverCampaign, {}, {"next_action": "round"}),
    Row(campaigns.SubmitFinal, {}, {"code": "reason_required"}),
    Row(campaigns.EngageAutopilot, {"agent": "worker"}, {"state": "active"}, "task.created"),
    Row(benchmarks.DispatchJob, {}, {"may_create": True}),
    Row(benchmarks.GetDispatchJob, {}, {"state": "prepared"}),
    Row(runners.ListRunners, {}, {"count": 2}),
    Row(runners.TrustHostKey, {"fingerprint": "SHA256:a"}, {"code": "fingerprint_mismatch"}),
    Row(runners.DeleteRemoteHost, {}, {}, "runner.deleted"),
    Row(runners.ListEnvironments, {}, {"count": 1}),
    Row(runners.CancelBuild, {}, {"code": "environment_idle"}),
    Row(platforms.CheckPlatform, {}, {"works": True}, "platform.checked"),
    Row(knowledge.SearchLibrary, {"query": "a", "relevance_method": "Lexical"}, {"relevance_method": "lexical"}),
    Row(knowledge.RemoveDocument, {}, {}, "document.removed"),
    Row(methods.GetScope, {}, {"method": "raven-host"}),
    Row(methods.RenewScopeTokens, {}, {"shared_token": None}),
    Row(methods.RefuseAuthorization, {"reason": "No."}, {"state": "refused"}, "scope.authorization_refused"),
]


class EntryPoints:
    """Each method gives the reply in snake_case, or None if the operation does not have that entry point."""

    def __init__(self, world, outsider, cli, api, client):
        self.outsider, self.cli, self.api, self.client, self.user = (
            outsider,
            cli,
            api,
            client,
            outsider.fake_agents.caller.user,
        )
        running = {"task": outsider.task_id, "experiment": outsider.toy("running")["experiment"]["id"]}
        self.ids = world.ids | running
        client.force_login(self.user)

    def rest(self, operation, ids, arguments):
        url, sent = reverse(operation.name, args=ids.values()), {to_camel(name): arguments[name] for name in arguments}
        reply = getattr(self.api, operation.method.lower())(url, sent)
        named = reply.json().items() if reply.content else []
        return {re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name): value for name, value in named}

    def tool(self, operation, ids, arguments):
        if "tool" in operation.options:
            named = {subject.tool_arguments[0]: ids[name] for name, subject in operation.subjects.items()}
            return mcp.call(self.outsider.secret, operation.options["tool"].partition("/")[2], **named, **arguments)
        return None

    def console(self, operation, ids, arguments):
        return self._command(self.cli.at_console(), operation, ids | arguments)

    def laptop(self, operation, ids, arguments):
        return self._command(self.cli.on_laptop(self.user), operation, ids | arguments)

    def page(self, operation, ids, arguments):
        if "page" in operation.options:
            reply = self.client.post(reverse(f"do:{operation.name}", args=ids.values()), arguments)
            self.client.cookies.pop("messages", None)
            assert reply.status_code == 302
            return {"refused": bool(list(reply.wsgi_request._messages))}
        return None

    def _command(self, cli, operation, given):
        if not operation.words:
            return None
        flags = {FLAGS.get(name) or as_flag(name): given[name] for name in given.keys() - operation.positionals}
        words = [*operation.words.split(), *(given[name] for name in operation.positionals)]
        return cli.run(
            *words, *(flag if value is True else f"{flag}={value}" for flag, value in flags.items()), code=None
        )


def test_an_operation_does_the_same_at_each_of_its_entry_points(world, agent, cli, api, client):
    entry, wrong = EntryPoints(world, agent, cli, api, client), []
    for row in TABLE:
        operation = operation_of(row.kind)
        aliases = {"name": "harness" if "harness" in operation.name else "platform", "scope_job": "scope-job"}
        ids = {name: entry.ids[aliases.get(name, name)] for name in operation.subjects}
        for through in (entry.rest, entry.tool, entry.console, entry.laptop, entry.page):
            with undone():
                before = Event.objects.latest("id").id
                if (reply := through(operation, ids, row.arguments)) is None:
                    continue
                events = list(Event.objects.filter(id__gt=before).values_list("kind", flat=True))
            expected = {"refused": "code" in row.reply} if through == entry.page else {"code": None} | row.reply
            if {name: reply.get(name) for name in expected} != expected or row.event not in ["", *events]:
                wrong.append(f"{operation.name} by {through.__name__}: {reply!s:.300} {events}")
    assert not wrong, "\n".join(wrong)
    assert Task.objects.get(pk=agent.task_id).state == "running"


def test_a_refusal_names_an_argument_as_its_entry_point_does(world, cli, api, console):
    def refused(command_line):
        return command_line.run("profile", "set", "worker", "--max-turns=0", code=2)["error"]

    assert refused(cli.at_console()) == refused(cli.on_laptop(console.user))
    assert refused(cli).startswith("--max-turns: ")
    assert api.patch(world.url("api/projects/<id>/agents/<id>"), {"maxTurns": 0}).json()["error"].startswith("maxTurns")


def test_a_token_makes_nothing_that_is_stronger_than_itself(cli, person, console):
    ada = person("ada").user
    brief, secret = tokens.issue(ada, days=1)
    cli.on_laptop(token=secret)
    made = cli.run("token", "create", "--expires-in-days=30")
    assert ada.tokens.get(pk=made["id"]).expires_at == brief.expires_at
    assert cli.run("token", "create", "--user=admin", code=2)["code"] == "staff_only"
    assert cli.run("user", "create", "eve", code=2)["code"] == "staff_only"
    assert {row["user"] for row in cli.run("token", "list")["tokens"]} == {"ada"}

    cli.on_laptop(console.user)
    assert cli.run("user", "create", "bob")["sign_in_url"] is None
    assert cli.run("link", code=2)["code"] == "remote_unsupported"
    assert "/sign-in/" in cli.at_console().run("user", "create", "cy")["sign_in_url"]


def test_revoking_a_token_ends_those_that_it_made(cli, console):
    first, secret = tokens.issue(console.user)
    second = cli.on_laptop(token=secret).run("token", "create")["token"]
    third = cli.on_laptop(token=second).run("token", "create")["token"]
    cli.at_console().run("token", "revoke", first.id)
    assert [tokens.authenticate(one) for one in (secret, second, third)] == [None] * 3


def test_a_token_of_the_first_release_hands_out_no_access(cli, console):
    token, secret = tokens.issue(console.user)
    Token.objects.filter(pk=token.pk).update(may_administer=False)
    assert cli.on_laptop(token=secret).run("project", "create", "New")["name"] == "New"
    for words in ("token create", "user create eve", "project grant /usr/share", "harness set x --program /bin/sh"):
        assert cli.run(*words.split(), code=2)["code"] == "token_too_old"


def test_a_path_on_the_server_is_never_completed_on_the_laptop(cli, console):
    words = ["harness", "set", "own", "--protocol=acp", "--program=/bin/sh", "--read=data"]
    assert cli.on_laptop(console.user).run(*words, code=2)["code"] == "invalid_path"


def test_a_misspelt_filter_is_refused_and_an_unrelated_argument_is_not(api):
    assert "did you mean group" in api.get("/api/experiments?grup=a").json()["error"]
    assert api.get("/api/experiments?group=a&pageSize=5&page=1&format=json&_=1").status_code == 200
