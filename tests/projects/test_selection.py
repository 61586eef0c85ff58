import pytest
from django.contrib.admin.utils import quote

from apps.runners.models import Host


@pytest.fixture
def lab(api):
    class Lab:
        a, b, c = (Host.objects.create(name=name, kind="ssh", port=22, state="connected").id for name in "abc")
        project = (
            "/api/projects/" + api.post("/api/projects", {"name": "Optics", "remoteRunnerHostIds": [a]}).json()["id"]
        )
        session = f"/api/sessions/{api.post(f'{project}/sessions', {'title': 'Lenses'}).json()['id']}"

        def choice(self):
            session = api.get(self.session).json()
            return session["remoteRunnerHostIds"], session["effectiveRemoteRunnerHostIds"]

        def select(self, route, ids):
            return api.patch(route, {"remoteRunnerHostIds": ids})

    return Lab()


def test_every_row_of_the_inheritance_table(lab, api):
    assert lab.choice() == (None, [lab.a])
    lab.select(lab.project, [lab.a, lab.b])
    assert lab.choice() == (None, [lab.a, lab.b])

    lab.select(lab.session, [lab.c, lab.b, lab.c])
    lab.select(lab.project, [lab.a])
    assert lab.choice() == ([lab.c, lab.b], [lab.c, lab.b])

    assert api.patch(lab.session, {"title": "Mirrors"}).json()["remoteRunnerHostIds"] == [lab.c, lab.b]
    assert api.patch(lab.project, {"name": "Light"}).json()["remoteRunnerHostIds"] == [lab.a]

    lab.select(lab.session, [])
    assert lab.choice() == ([], [])
    refused = api.post(f"{lab.session}/commands", {"args": ["true"], "runner": "a"})
    assert (refused.status_code, refused.json()["code"]) == (400, "runner_not_allowed")
    assert api.post(f"{lab.session}/commands", {"args": ["true"]}).json()["runner"] == "local"

    lab.select(lab.session, None)
    assert lab.choice() == (None, [lab.a])


def test_a_broken_machine_may_stay_but_is_not_effective_and_cannot_be_chosen_anew(lab, api):
    lab.select(lab.session, [lab.a, lab.b])
    Host.objects.filter(name__in="bc").update(state="unreachable", problem="No route.")
    assert lab.choice() == ([lab.a, lab.b], [lab.a])
    assert lab.select(lab.session, [lab.b]).status_code == 200
    for ids, status, cause in [([lab.b, lab.c], 409, "No route"), (["rnr_gone"], 400, "rnr_gone")]:
        refused = api.patch(lab.session, {"title": "Changed", "remoteRunnerHostIds": ids})
        assert (refused.status_code, cause in refused.json()["error"]) == (status, True)
    assert (lab.choice(), api.get(lab.session).json()["title"]) == (([lab.b], []), "Lenses")
    for route, more in {f"{lab.session}/commands": {}, "/api/experiments": {"session": lab.session[14:]}}.items():
        assert api.post(route, {"args": ["true"], "runner": "b", **more}).status_code == 503
    assert lab.select(lab.session, []).status_code == 200


def test_a_selected_machine_cannot_be_deleted_in_the_admin_either(lab, api, client, console):
    lab.select(lab.session, [lab.a])
    api.post(f"{lab.session}/archive")
    client.force_login(console.user)
    for refused in (
        api.delete(f"/api/remote-hosts/{lab.a}"),
        client.post(f"/admin/runners/host/{quote(lab.a)}/delete/", {"post": "yes"}),
        client.post(
            "/admin/runners/host/", {"action": "delete_selected", "_selected_action": [lab.a, lab.b], "post": "yes"}
        ),
    ):
        assert refused.status_code == 409
        assert "the Project “Optics”; the Session “Lenses”" in refused.text
    assert Host.objects.count() == 3
    lab.select(lab.session, None), lab.select(lab.project, [])
    assert api.delete(f"/api/remote-hosts/{lab.a}").status_code == 204
    assert client.post(f"/admin/runners/host/{quote(lab.b)}/delete/", {"post": "yes"}).status_code == 302
    assert [host.name for host in Host.objects.all()] == ["c"]
