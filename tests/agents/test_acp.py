"""The ACP driver, against an agent that answers as version 1 of the protocol allows."""

from collections import deque
from pathlib import Path

import pytest

from apps.agents.harnesses import interface as i
from apps.agents.harnesses.acp import Acp
from apps.agents.harnesses.pipe import Pipe

CAPABILITIES = {"loadSession": True, "mcpCapabilities": {"http": True}}


class Agent(Pipe):
    """For each method, it has a result or an error, perhaps after other messages."""

    def __init__(self, answers):
        self.answers, self.asked, self.replies, self._ids, self.out = answers, {}, [], iter(range(1, 99)), deque()

    def send(self, message):
        if "method" not in message:
            return self.replies.append(message)
        self.asked[message["method"]] = message["params"]
        answer = self.answers.get(message["method"], {"error": {"code": -32601, "message": "Method not found"}})
        *before, last = answer if isinstance(answer, list) else [answer]
        return self.out.extend([*before, {"id": message["id"], **last}])

    def receive(self):
        return self.out.popleft()


def turn(*, conversation="", model="", capabilities=None, options=None, during=(), servers=(), answers=None):
    agent = Agent(
        {
            "initialize": {"result": {"protocolVersion": 1, "agentCapabilities": CAPABILITIES | (capabilities or {})}},
            "session/new": {"result": {"sessionId": "s", "configOptions": options}},
            "session/load": [says("replayed"), {"result": None}],
            "session/resume": {"result": {}},
            "session/set_config_option": {"result": {"configOptions": options}},
            "session/prompt": [*during, {"result": {"stopReason": "end_turn", "usage": {"totalTokens": 3}}}],
        }
        | (answers or {})
    )
    fixed = dict.fromkeys(("config", "home", "private", "roots", "writable", "position"))
    fixed |= dict.fromkeys(("unrestricted", "sandboxed", "resident"), False)
    launch = i.Launch(
        **fixed, model=model, directory="/task", servers=servers, conversation=conversation, spawn=lambda *_: agent
    )
    agent.events = list(Acp(launch).turn("Go."))
    return agent


def update(**fields):
    return {"method": "session/update", "params": {"sessionId": "s", "update": fields}}


def says(text, **more):
    return update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text}, **more)


def choice(name, *values, **more):
    return {"id": name, "type": "select", "options": [{"value": value, "name": value} for value in values], **more}


@pytest.mark.parametrize(
    ("sessions", "method"),
    [({"resume": None}, "session/load"), (None, "session/load"), ({"resume": {}}, "session/resume")],
)
def test_a_null_capability_is_an_absent_one(sessions, method):
    agent = turn(conversation="s", capabilities={"sessionCapabilities": sessions})
    assert (list(agent.asked), agent.events) == (["initialize", method, "session/prompt"], [i.Opened("s")])


def test_an_agent_of_another_version_or_without_http_is_refused():
    with pytest.raises(i.TurnFailed, match="speaks version 2 of ACP"):
        turn(answers={"initialize": {"result": {"protocolVersion": 2, "agentCapabilities": CAPABILITIES}}})
    with pytest.raises(i.TurnFailed, match="over HTTP"):
        turn(capabilities={"mcpCapabilities": None})


@pytest.mark.parametrize(("code", "lost"), [(-32002, True), (-32000, False)])
def test_a_missing_key_is_no_lost_conversation(code, lost):
    with pytest.raises(i.TurnFailed) as caught:
        turn(conversation="s", answers={"session/load": {"error": {"code": code, "message": "No."}}})
    assert isinstance(caught.value, i.ConversationLost) == lost


@pytest.mark.parametrize(
    "option",
    [
        choice("llm", "small", "big"),
        choice("llm", "big", category="_theirs"),
        choice("llm", category="model") | {"options": [{"group": "g", "options": choice("", "big")["options"]}]},
    ],
)
def test_the_model_is_found_whatever_its_category(option):
    agent = turn(model="big", options=[choice("mode", "ask"), {"id": "fast", "type": "boolean"}, option])
    assert agent.asked["session/set_config_option"] == {"sessionId": "s", "configId": "llm", "value": "big"}


def test_a_model_that_is_not_offered_is_not_sent():
    with pytest.raises(i.TurnFailed, match=r"no model 'big'\. It offers: small, tiny"):
        turn(model="big", options=[choice("model", "small", "tiny")])
    with pytest.raises(i.TurnFailed, match="no choice of model"):
        turn(model="big", options=[choice("mode", "ask")])


def test_a_stdio_server_is_named_by_its_absolute_path():
    servers = [i.Server("a", command=["sh", "-c", ":"]), i.Server("b", command=["./serve"])]
    first, second = (one["command"] for one in turn(servers=servers).asked["session/new"]["mcpServers"])
    assert (Path(first).is_absolute(), Path(first).name, second) == (True, "sh", "/task/serve")


def test_extensions_are_ignored_or_refused_and_messages_are_kept_apart():
    extensions = [{"method": "_x/note", "params": {"update": "text"}}, {"method": "_x/n", "params": None}]
    chunks = [says("One ", messageId="1"), says("two.", messageId="1"), says("Three.", messageId="2")]
    agent = turn(during=[*extensions, {"id": 2, "method": "_x/ask"}, update(sessionUpdate="later_kind"), *chunks])
    assert agent.events[1:] == [i.Said("One two."), i.Said("Three.")]
    assert [reply["error"]["code"] for reply in agent.replies] == [-32601]


@pytest.mark.parametrize(
    ("kind", "offered", "chosen"),
    [
        ("edit", ["allow_always", "allow_once", "reject_once"], "allow_once"),
        ("edit", ["allow_always", "reject_always"], "allow_always"),
        ("fetch", ["allow_once", "reject_always"], "reject_always"),
        ("fetch", ["allow_once"], None),
    ],
)
def test_a_permission_is_answered_from_the_options_that_are_offered(kind, offered, chosen):
    asked = {"toolCall": {"toolCallId": "c", "kind": None}, "options": [{"optionId": k, "kind": k} for k in offered]}
    announced = update(sessionUpdate="tool_call", toolCallId="c", title="t", kind=kind)
    (reply,) = turn(during=[announced, {"id": 9, "method": "session/request_permission", "params": asked}]).replies
    assert reply["result"]["outcome"].get("optionId") == chosen
