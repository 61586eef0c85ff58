import pytest

from apps.errors import Forbidden, Invalid
from apps.projects import organise
from apps.projects.storage import workspace


@pytest.fixture
def owner(person):
    return person("owner")


def test_a_project_with_members_and_sessions(api_of, owner, person):
    api, guest = api_of(owner), api_of(person("guest"))
    url = f"/api/projects/{api.post('/api/projects', {'name': 'Fluids'}).data['id']}"
    assert api.patch(url, {"name": "Liquids"}).data["name"] == api.patch(url, {}).data["name"] == "Liquids"
    session = f"/api/sessions/{api.post(f'{url}/sessions', {'title': 'First'}).data['id']}"
    assert api.patch(session, {"title": "Second"}).data["title"] == "Second"

    assert guest.get("/api/projects").data["count"] == 0
    assert api.post(f"{url}/members", {"user": "guest", "role": "viewer"}).status_code == 200
    assert guest.get(session).status_code == 200
    assert api.delete(f"{url}/members/guest").status_code == 204
    assert guest.get(session).status_code == 404
    assert api.delete(f"{url}/members/owner").data["code"] == "last_owner"
    assert api.get(f"{url}/members").data["results"] == [{"user": "owner", "role": "owner"}]

    assert api.post(f"{session}/archive").data["archived"] is True
    refused = api.post("/api/campaigns/scaffold", {"directory": "d", "session": session.rpartition("/")[2]})
    assert refused.data["code"] == "session_archived"
    assert api.post(f"{session}/restore").data["archived"] is False
    kinds = [event["kind"] for event in api.get(f"{url}/events?pageSize=2").data["results"]]
    assert kinds == ["session.restored", "session.archived"]


def test_only_staff_grant_folders_and_never_the_data_directory(owner, person, home, tmp_path):
    project = organise.default_session(owner).project
    with pytest.raises(Forbidden):
        organise.grant_root(owner, project, str(tmp_path))
    staff = person("staff", is_staff=True)
    for path in (str(home), "relative", str(tmp_path / "missing")):
        with pytest.raises(Invalid):
            organise.grant_root(staff, project, path)
    assert organise.grant_root(staff, project, f"{tmp_path}/.").path == str(tmp_path)


def test_workspace_files_stay_inside_and_a_bad_batch_writes_nothing(owner, tmp_path):
    session = organise.default_session(owner)
    workspace.write_files(owner, session, {"a/b.txt": "é\r\n" * 1500})
    first = workspace.read_file(owner, session, "a/b.txt")
    second = workspace.read_file(owner, session, "a/b.txt", first.next_offset)
    assert (first.text + second.text, second.next_offset) == ("é\r\n" * 1500, None)
    (session.workspace / "link").symlink_to(tmp_path)
    for path in ("../x", "/x", "link/x", "a", "a/b.txt/c", "good/x", "", "d/" * 100 + "x"):
        with pytest.raises((Invalid, Forbidden)):
            workspace.write_files(owner, session, {"good": "", path: ""})
    assert not (session.workspace / "good").exists()


def test_someone_who_has_left_can_be_removed_but_not_from_their_default_project(api_of, owner, person):
    project, leaver = organise.default_session(owner).project, person("leaver").user
    organise.set_role(owner, project, leaver, "owner")
    api, url = api_of(owner), f"/api/projects/{project.id}/members"
    assert api.delete(f"{url}/owner").data["code"] == "default_project"
    leaver.is_active = False
    leaver.save()
    assert api.delete(f"{url}/leaver").status_code == 204
