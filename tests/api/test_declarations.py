"""What follows from the operations' declarations."""

import collections
import enum
import inspect
import json
import typing
from pathlib import Path

import pydantic
from django.utils.module_loading import import_string

from apps.accounts import tokens
from apps.api import operations, reference
from apps.api.calls import Call, result_type
from tests.fake_agents import rpc


def test_each_has_a_summary_and_a_handler_that_takes_its_subjects():
    for operation in operations.every():
        handler = import_string(operation.handler)
        assert operation.description("CLI").endswith("."), operation.name
        assert typing.get_type_hints(handler)["call"] == Call[operation.arguments]
        assert len(inspect.signature(handler).parameters) == 1 + len(operation.subjects or operation.tool_subjects)
        for subject in (*operation.subjects.values(), *operation.tool_subjects):
            assert all(callable(import_string(name)) for name in (subject.load, subject.find) if name)


def test_no_two_shapes_share_a_name_in_the_openapi_document():
    named = collections.defaultdict(set)

    def collect(kind):
        if inspect.isclass(kind) and issubclass(kind, pydantic.BaseModel | enum.Enum):
            named[kind.__name__].add(kind)
        fields = getattr(kind, "model_fields", {}).values()
        for inner in (*typing.get_args(kind), *(field.annotation for field in fields)):
            collect(inner)

    for operation in operations.every():
        if operation.route:
            collect(operation.arguments), collect(result_type(operation))
    assert {name for name, kinds in named.items() if len(kinds) > 1} == set()


def test_the_manuals_reference_is_current():
    assert Path(__file__).parents[2].joinpath("docs/reference.md").read_text() == reference.markdown()


def listed(secret, route):
    return {tool["name"]: tool for tool in rpc(secret, route, "tools/list").json()["result"]["tools"]}


def size(*lists):
    return sum(len(json.dumps(list(tools.values()), separators=(",", ":"))) for tools in lists)


def test_the_tool_list_is_small_and_comes_by_group(console):
    secret = tokens.issue(console.user, experiment_mcp=True)[1]
    whole = listed(secret, "/mcp")
    assert size(whole, listed(secret, "/mcp/sii")) < 50_000
    names = ("benchmarks", "campaigns", "dispatch", "runners", "sessions", "tasks")
    groups = {name: listed(secret, f"/mcp?tools={name}") for name in names}
    assert sorted(name for group in groups.values() for name in group) == sorted(whole)
    assert max(map(size, groups.values())) < 20_000
    assert listed(secret, "/mcp?tools=Tasks,runners").keys() == groups["tasks"].keys() | groups["runners"].keys()
    assert rpc(secret, "/mcp?tools=campaign", "tools/list").json()["error"].endswith(f"{', '.join(names)}.")

    hints = {name: whole[name]["annotations"] for name in ("campaign_status", "campaign_round", "cancel_command")}
    assert list(hints.values()) == [{"readOnlyHint": True}, {"destructiveHint": False}, {"destructiveHint": True}]


def test_an_agent_is_listed_only_what_it_may_call(fake_agents):
    ours = fake_agents.turn(fake_agents.task(), lambda agent: listed(agent.key, "/mcp"))
    assert ("defer_task" in ours, "start_task" in ours) == (True, False)
    assert not {"task_id", "session"} & {name for tool in ours.values() for name in tool["inputSchema"]["properties"]}
    barred = listed(tokens.issue(fake_agents.caller.user, project_id=fake_agents.project.id)[1], "/mcp")
    assert ("start_task" in barred, "run_command" in barred) == (True, False)
