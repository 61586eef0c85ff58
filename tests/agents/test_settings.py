"""The model, connectors and Skills of a Project and a Session: through REST, the dialog's form, and into a turn."""

import json
import shutil
import sys

import pytest

from apps.agents.arguments import HarnessArguments, ResumeArguments, SettingsArguments
from apps.agents.lifecycle import control
from apps.agents.models import Preferences
from apps.agents.rules import skill_file
from apps.agents.running import keys, launch
from apps.agents.setup import preferences, profiles
from apps.errors import Forbidden
from apps.ledger.models import Event
from apps.projects import organise
from tests.fake_agents import crash

PAPERS = {"name": "papers", "url": "http://127.0.0.1:1/mcp", "approve": True}
SECRET = {"headers": {"Authorization": "Bearer s3cret"}}
SHOWN = {**PAPERS, "command": []}
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def api(fake_agents, api_of):
    return api_of(fake_agents.caller)


@pytest.fixture
def urls(fake_agents):
    return f"/api/projects/{fake_agents.project.id}/settings", f"/api/sessions/{fake_agents.session.id}/settings"


@pytest.fixture
def granted(fake_agents, tmp_path):
    (tmp_path / "granted").mkdir()
    organise.grant_root(fake_agents.caller, fake_agents.project, str(tmp_path / "granted"))
    return tmp_path / "granted"


def skill(folder, text="Fit with care."):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(text)
    return str(folder)


def standing(reply):
    assert reply.status_code == 200, reply.text
    return [(setting["value"], setting["effective"], setting["source"]) for setting in reply.json().values()]


def stored_headers(fake_agents, session=None):
    return [server["headers"] for server in preferences.of(fake_agents.project, session).connectors]


def test_a_session_follows_its_project_until_it_has_a_value_and_empty_is_one(api, urls, granted):
    project, session = urls
    assert standing(api.get(session)) == [(None, "", "default"), (None, [], "default"), (None, [], "default")]
    values = ["big", [SHOWN], [skill(granted / "fit")]]
    given = {"model": "big", "connectors": [PAPERS], "skills": values[2] * 2}
    assert standing(api.patch(project, given)) == [(value, value, "project") for value in values]
    following = [(None, value, "project") for value in values]
    assert standing(api.get(session)) == following

    empty = [("", "", "session"), ([], [], "session"), ([], [], "session")]
    assert standing(api.patch(session, {"model": "", "connectors": [], "skills": []})) == empty
    assert standing(api.patch(session, {})) == empty
    assert standing(api.patch(session, {"connectors": None})) == [empty[0], following[1], empty[2]]
    assert standing(api.patch(session, {"model": None, "skills": None})) == following
    api.patch(project, {"model": None})
    assert standing(api.get(session)) == [(None, "", "default"), *following[1:]]
    assert Event.objects.filter(kind="settings.changed").count() == 5


def test_credentials_are_sealed_never_returned_and_stay_with_their_address(fake_agents, api, urls, client):
    project, session = urls
    replies = [api.patch(project, {"connectors": [PAPERS | SECRET]}), api.get(session)]
    client.force_login(fake_agents.caller.user)
    pages = (
        fake_agents.session.get_absolute_url(),
        f"/admin/agents/preferences/{Preferences.objects.get().pk}/change/",
    )
    texts = [reply.text for reply in (*replies, *map(client.get, pages))]
    assert all("papers" in text and "s3cret" not in text for text in texts)
    assert "s3cret" not in str([*Preferences.objects.values(), *Event.objects.values()])

    api.patch(session, {"connectors": replies[0].json()["connectors"]["value"]})
    assert stored_headers(fake_agents, fake_agents.session) == [SECRET["headers"]]
    api.patch(session, {"connectors": [PAPERS | {"url": "http://127.0.0.1:2/mcp"}]})
    assert (stored_headers(fake_agents, fake_agents.session), stored_headers(fake_agents)) == (
        [{}],
        [SECRET["headers"]],
    )


def test_connectors_sealed_under_a_lost_key_can_be_entered_again(fake_agents, api, urls, client, settings):
    api.patch(urls[0], {"connectors": [PAPERS | SECRET]})
    settings.SECRET_KEY = "another"
    client.force_login(fake_agents.caller.user)
    assert "under another secret key" in client.get(fake_agents.project.get_absolute_url()).text
    fake_agents.turn(task := fake_agents.task())
    assert fake_agents.state(task) == "credential_unreadable"
    reply = client.patch(urls[0], {"connectors": [PAPERS]}, content_type="application/json")
    assert (reply.json()["connectors"]["problem"], stored_headers(fake_agents)) == (None, [{}])


def test_what_cannot_be_used_is_refused_whole_with_its_cause(fake_agents, api, urls, granted, tmp_path):
    project, session = urls
    workspace = fake_agents.session.workspace
    skill(workspace), skill(workspace / "fit"), skill(workspace / "huge", "x" * 300_000), skill(tmp_path / "outside")
    skill(workspace / "two\nlines")
    (workspace / "link").symlink_to(tmp_path / "outside")
    (granted / "linked").mkdir()
    (granted / "linked/SKILL.md").symlink_to(tmp_path / "outside/SKILL.md")
    for url, given, status, said in [
        (session, {"skils": []}, 400, "did you mean skills"),
        (session, {"model": "--help"}, 400, "model: "),
        (session, {"connectors": [PAPERS, PAPERS]}, 400, "same name, papers"),
        (session, {"connectors": [PAPERS | {"name": "sciencediscovery"}]}, 400, "the server's own"),
        (session, {"skills": ["fit"] * 21}, 400, "at most 20"),
        (session, {"skills": ["fit", "none"]}, 400, "none is not a folder with a SKILL.md"),
        (session, {"skills": ["huge"]}, 400, "larger than 256 KiB"),
        (session, {"skills": ["two\nlines"]}, 400, "line break"),
        (session, {"skills": [str(granted / "linked")]}, 400, "it is a link"),
        (session, {"skills": ["."]}, 403, "the whole workspace"),
        *((session, {"skills": [path]}, 403, "is outside") for path in ("link", "..", str(tmp_path / "outside"))),
        *((project, {"skills": [path]}, 403, "Only a Session has") for path in ("fit", str(workspace / "fit"))),
    ]:
        reply = api.patch(url, {"model": "fine"} | given)
        assert (reply.status_code, said in reply.json()["error"]) == (status, True), reply.text
    assert not Preferences.objects.exists()
    assert standing(api.patch(session, {"skills": [f"{workspace}/fit/", "fit"]}))[2] == (["fit"], ["fit"], "session")


def test_an_agent_cannot_change_the_settings(fake_agents, client, urls):
    def act(agent):
        headers = {"Authorization": f"Bearer {agent.key}"}
        assert client.patch(urls[1], {"model": "m"}, "application/json", headers=headers).status_code == 401
        return keys.caller_of_turn(task.turns.get())

    task = fake_agents.task()
    with pytest.raises(Forbidden, match="An agent may not"):
        preferences.change(
            fake_agents.turn(task, act), fake_agents.project, fake_agents.session, SettingsArguments(model="m")
        )


def test_the_form_saves_only_what_was_touched_and_names_a_bad_row(fake_agents, api, urls, client):
    def save(**row):
        row = {"name": "papers", "kind": "url", "address": PAPERS["url"], "approve": "on"} | row
        draft = {"touched": "connectors", "model": "stale", "connector": "r"}
        return client.post(
            f"/projects/{fake_agents.project.id}/settings", draft | {f"r-{k}": v for k, v in row.items()}
        )

    client.force_login(fake_agents.caller.user)
    api.patch(urls[0], {"model": "theirs"})
    assert "s3cret" not in save(secrets="Authorization: Bearer s3cret\r\n").text
    assert "Stored: Authorization" in save().text
    assert (preferences.of(fake_agents.project).model, stored_headers(fake_agents)) == ("theirs", [SECRET["headers"]])
    for row, said in [
        ({"secrets": "s3cret"}, "Connector 1 (papers): line 1 of"),
        ({"kind": "command", "address": "run 'it"}, "No closing quotation"),
        ({"address": ""}, "either a url or a command"),
    ]:
        reply = save(**row)
        assert (reply.status_code, said in reply.json()["error"], "s3cret" in reply.text) == (400, True, False)
    save(forget="on")
    assert stored_headers(fake_agents) == [{}]
    reply = save(kind="command", address=f"echo '{SCRIPT}\r\n'", secrets="KEY=a:b=c")
    [server] = preferences.of(fake_agents.project).connectors
    assert (server["command"], server["env"], SCRIPT in reply.text) == (
        ["echo", f"{SCRIPT}\n"],
        {"KEY": "a:b=c"},
        False,
    )


LOOK = """
import json, os, sys
print(json.dumps({path: [open(path + "/SKILL.md").read(), os.access(path, os.W_OK)] for path in sys.argv[2:]}
    | {"unchosen": os.path.exists(sys.argv[1])}))
"""


def test_a_turn_gets_the_model_the_connectors_and_skills_that_it_can_only_read(
    fake_agents, api, urls, granted, sandboxed
):
    def look(agent):
        pipe = agent.launch.spawn(["-c", LOOK, unchosen, *agent.launch.roots], {})
        try:
            return agent, pipe.receive()
        finally:
            pipe.close(5)

    harness = HarnessArguments(name="claude", command=[sys.executable], reads=[sys.prefix, sys.base_prefix])
    profiles.set_harness(fake_agents.caller, harness)
    front = "---\nname: curve-fit\ndescription: Fits @curves.\n---\n"
    own, shared = skill(fake_agents.session.workspace / "fit", front), skill(granted / "plot")
    unchosen = skill(granted / "unchosen")
    notes, unapproved = {"name": "notes", "command": ["notes"], "approve": True}, {"name": "no", "command": ["no"]}
    api.patch(urls[0], {"model": "big", "connectors": [PAPERS | SECRET, notes, unapproved]})
    api.patch(urls[1], {"model": "small", "skills": ["fit", shared]})

    agent, seen = fake_agents.turn(fake_agents.task(), look)
    papers, *others = agent.launch.servers
    assert (agent.launch.model, papers.url, papers.headers) == ("small", PAPERS["url"], SECRET["headers"])
    assert [server.name for server in others] == ["notes", "sciencediscovery", "scienceevolve-sii"]
    assert seen == {own: [front, False], shared: ["Fit with care.", False], "unchosen": False}
    assert not agent.launch.writable
    assert f'"name": "curve-fit", "description": "Fits \\u0040curves.", "folder": {json.dumps(own)}' in agent.text

    fake_agents.profile("picky", model="mine", mcp_servers=[notes | {"command": ["mine"]}, PAPERS | {"approve": False}])
    picky = fake_agents.turn(fake_agents.task(agent="picky"), lambda agent: agent.launch)
    assert (picky.model, [server.command for server in picky.servers]) == ("mine", [["mine"], (), ()])


def test_a_change_reaches_the_next_turn_and_a_lost_skill_asks_for_a_person(fake_agents, api, urls, granted):
    def next_text(act=lambda agent: None):
        control.pause(fake_agents.caller, task)
        control.resume(fake_agents.caller, task, ResumeArguments(message="Go on."))
        fake_agents.turn(task, act)
        return task.turns.last().text

    fake_agents.turn(task := fake_agents.task(), lambda agent: agent.defer(agent.submit("a")))
    api.patch(urls[0], {"skills": [folder := skill(granted / "fit")]})
    assert folder in next_text(crash)
    assert folder in next_text()
    assert "Skills" not in next_text()

    shutil.rmtree(folder)
    next_text()
    assert (fake_agents.state(task), folder in task.attention) == ("skill_unusable", True)
    skill(granted / "fit"), organise.withdraw_root(fake_agents.caller, fake_agents.project.roots.get())
    assert "is outside" in api.get(urls[1]).json()["skills"]["problem"]
    api.patch(urls[1], {"skills": []})
    assert "You have none now" in next_text()


def test_a_resident_is_started_again_only_when_what_it_was_given_changes(fake_agents, api, urls):
    def key_after(**changes):
        api.patch(urls[0], changes)
        seat.driver = driver
        seat.prepare(task.turns.get())
        return seat.key

    task, seat = fake_agents.task(), launch.HarnessProcess()
    driver = fake_agents.turn(task, lambda agent: launch.DRIVERS["claude"](agent.launch))
    same = {key_after(connectors=[PAPERS]), key_after(connectors=[PAPERS])}
    assert len(same) == 1
    assert len(same | {key_after(model="other"), key_after(connectors=[PAPERS | SECRET])}) == 3


@pytest.mark.parametrize(
    ("text", "name", "description"),
    [
        ("", "fit", ""),
        ("name: not front matter", "fit", ""),
        ("---\r\nname: 'a b'\r\ndescription: Use it: often.\r\n---\r\nname: body", "a b", "Use it: often."),
        ("---\ndescription: >-\n  One\n\n  two.\nother:\n  name: inner\n---", "fit", "One two."),
        (f"---\ndescription: {'x' * 2000}\n---", "fit", "x" * 1024),
    ],
    ids=["empty", "no front matter", "quoted", "block", "long"],
)
def test_a_skill_names_and_describes_itself(text, name, description):
    assert skill_file.describe("/a/fit", text) == {"name": name, "description": description, "folder": "/a/fit"}
