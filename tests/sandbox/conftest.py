import pytest

from apps.projects import organise
from apps.projects.arguments import ProjectArguments, SessionArguments
from apps.projects.models import Role
from tests import sample


class Team:
    """A Project with one editor, who is not staff."""

    def __init__(self, console, editor, api):
        self.console, self.editor, self.api = console, editor, api
        self.project = organise.create_project(console, ProjectArguments(name=f"{editor.user}'s team"))
        organise.set_role(console, self.project, editor.user, Role.EDITOR)
        self.session = organise.create_session(editor, self.project, SessionArguments(title="Work"))
        self.session.workspace.mkdir(parents=True)

    def grant(self, folder, **terms):
        folder.mkdir(parents=True, exist_ok=True)
        organise.grant_root(self.console, self.project, str(folder), **terms)
        return folder

    def post(self, script, **more):
        sent = {"args": ["sh", "-c", script], **more}
        return self.api.post(f"/api/sessions/{self.session.id}/commands", sent).json()

    def shell(self, script, **more):
        """What a plain command prints."""
        reply = self.post(script, **more)
        assert "id" in reply, reply
        return self.output_of(reply)

    def output_of(self, reply):
        def ended():
            now = self.api.get(f"/api/commands/{reply['id']}").json()
            return now["status"] not in ("queued", "running") and now

        return sample.eventually(ended)["output"]


@pytest.fixture
def team_of(console, person, api_of):
    return lambda name: Team(console, editor := person(name), api_of(editor))


@pytest.fixture
def team(team_of):
    return team_of("alice")


@pytest.fixture
def account_home(tmp_path, monkeypatch):
    """For the server's account."""
    (folder := tmp_path / "account").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder
