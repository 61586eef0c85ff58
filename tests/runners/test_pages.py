import pytest

from apps.projects import organise
from apps.runners.models import Host
from tests import sample
from tests.sshd import PASSWORD

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def signed_in(client, console):
    client.force_login(console.user)
    return client


def test_editing_a_machine_keeps_its_port_and_its_secrets(signed_in, box, link):
    url = f"/settings/runners/{box.id}"
    form = signed_in.get(url).context["form"]
    shown = {name: form[name].value() or "" for name in form.fields}
    assert not shown["private_key"]
    refused = signed_in.post(url, shown | {"name": "renamed", "host": "a b", "password": PASSWORD})
    assert (refused.status_code, list(refused.context["form"].errors)) == (400, ["host"])
    assert (refused.context["form"]["password"].value(), "no-store" in refused["Cache-Control"]) == (PASSWORD, True)
    assert signed_in.post(url, shown | {"name": "renamed", "port": "", "python": "python3"}).status_code == 302
    assert list(Host.objects.values_list("name", "port", "state")) == [("renamed", link.port, "connected")]


def test_the_settings_pages_open_for_a_machine_that_never_connected_and_for_any_user(signed_in, api, sshd, person):
    card = api.post("/api/remote-hosts", sshd.arguments(port=1)).json()
    Host.objects.update(problem=HOSTILE)
    pages = ["/", "/settings/runners", *(f"/settings/environments?runner=box&tab={tab}" for tab in ("", "workspaces"))]
    for user in (None, person("bo").user):
        if user:
            signed_in.force_login(user)
        for url in pages:
            assert "&lt;script&gt;alert(1)" in signed_in.get(url).text, url
    for url in ("/settings/runners/new", f"/settings/runners/{card['id']}"):
        assert signed_in.get(url).status_code == 403
    refused = signed_in.post(pages[2], {"action": "create", "name": "e", "packages": "numpy"})
    assert (refused.status_code, 'value="numpy"' in refused.text) == (503, True)


def test_a_sessions_files_are_listed_as_text(signed_in, console):
    session = organise.default_session(console)
    sample.write(session.workspace, {"<b> & #/<i>.txt": "x"})
    (session.workspace / "out").symlink_to("/etc")
    url = f"/sessions/{session.id}/files"
    assert [entry.name for entry in signed_in.get(url).context["page"]] == ["<b> & #"]
    assert 'path=%3Cb%3E+%26+%23%2F%3Ci%3E.txt">&lt;i&gt;.txt' in signed_in.get(url, {"folder": "<b> & #"}).text
    assert [signed_in.get(url, {"folder": folder}).status_code for folder in ("out", "..", "no")] == [400, 400, 404]
