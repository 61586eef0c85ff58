"""The catalog and its connections, against a real OpenSSH server."""

import glob
import json
from datetime import timedelta
from pathlib import Path

import pytest
from django.core import serializers
from django.utils import timezone

from apps.ledger.models import Event
from apps.projects import organise, selection
from apps.runners.machines import catalog, program
from apps.runners.models import Execution, Host
from apps.runners.remote import connection
from apps.runners.running import supervisor
from tests.programs import need
from tests.sshd import PASSWORD, fingerprint, keygen

HOSTS = "/api/remote-hosts"


@pytest.fixture
def run(api, console):
    def run(*args, runner="box", **more):
        session = organise.default_session(console)
        if Host.objects.get(name=runner).available:
            selection.select(console, session, [runner])
        return api.post(f"/api/sessions/{session.id}/commands", {"args": args, "runner": runner, **more})

    return run


def test_no_password_is_sent_until_a_person_accepts_the_fingerprint(api, machine, run):
    server = machine.serve()
    given = server.arguments(privateKey=None, password=PASSWORD, hostKeyFingerprint=None)
    card = api.post(HOSTS, given).json()
    assert (card["state"], card["offeredHostKey"]["fingerprint"]) == ("host_key_untrusted", server.fingerprint)
    refused = api.post(f"{HOSTS}/{card['id']}/probe")
    assert (refused.status_code, refused.json()["code"]) == (409, "SSH_HOST_KEY_UNTRUSTED")
    wrong = api.post(f"{HOSTS}/box/trust-host-key", {"fingerprint": fingerprint(machine.folder / "client")})
    assert (wrong.status_code, wrong.json()["code"]) == (409, "fingerprint_mismatch")
    assert "password" not in server.log.read_text()

    pasted = f"256 {server.fingerprint} root@box (ED25519)"
    card = api.post(f"{HOSTS}/box/trust-host-key", {"fingerprint": pasted}).json()
    assert (card["state"], card["credentials"], card["machine"]["cpus"] > 0) == ("connected", ["password"], True)
    assert "Accepted password for ada" in server.log.read_text()
    assert run("id", "-un").json()["output"] == "ada\n"
    everything = (
        serializers.serialize("json", [*Host.objects.all(), *Event.objects.all()]) + api.get("/api/runners").text
    )
    assert PASSWORD not in everything


@pytest.mark.parametrize("account", ["ada", "tess", "finn"], ids=["bash", "tcsh", "fish"])
def test_any_login_shell_that_prints_deploys_and_runs(api, sshd, run, account):
    assert api.post(HOSTS, sshd.arguments(username=account)).json()["state"] == "connected"
    words = ["it's", "$HOME !x", "a\nb"]
    assert run("printf", "%s|", *words).json()["output"] == "it's|$HOME !x|a\nb|"


@pytest.mark.parametrize(
    ("changes", "state", "cause"),
    [
        ({"privateKey": None, "password": "wrong"}, "credentials_refused", "refused the password of ada"),
        ({"username": "nola"}, "unusable", "This account is currently not available"),
        ({"python": "/bin/false"}, "unusable", "/bin/false is not Python 3.8 or newer"),
        ({"dataDir": "/usr/runner"}, "unusable", "Permission denied"),
        ({"endpoint": {"host": "127.0.0.1", "port": 1}}, "unreachable", "127.0.0.1:1 cannot be reached"),
    ],
)
def test_the_card_names_the_cause(api, sshd, changes, state, cause):
    card = api.post(HOSTS, sshd.arguments(**changes)).json()
    assert (card["state"], card["available"]) == (state, False)
    assert cause in card["problem"]
    assert cause in card["log"][-1]["text"]
    probe = api.post(f"{HOSTS}/box/probe")
    assert (probe.status_code, probe.json()["code"]) == (503, "runner_unavailable")


def test_a_refused_password_is_not_tried_again_until_it_is_mended(api, machine):
    server = machine.serve()
    card = api.post(HOSTS, server.arguments(privateKey=None, password="wrong")).json()
    catalog.probe_if_due(card["id"])
    assert server.log.read_text().count("Failed password") == 1
    assert api.put(f"{HOSTS}/box/credentials", {"password": PASSWORD}).json()["state"] == "connected"
    assert api.put(f"{HOSTS}/box/credentials", {"password": None}).status_code == 400


@pytest.mark.parametrize(
    "kind", [("ed25519",), ("ecdsa",), ("rsa", "-b", "2048", "-m", "PEM"), ("ecdsa", "-m", "PKCS8")], ids=" ".join
)
def test_keys_as_people_have_them(api, machine, sshd, tmp_path, kind):
    text = keygen(tmp_path / "key", *kind, "-a", "1", passphrase="open sesame")
    with (machine.home() / ".ssh/authorized_keys").open("a") as file:
        file.write((tmp_path / "key.pub").read_text())
    pasted = "\ufeff\n  " + text.replace("\n", "\r\n  ")
    assert "needs its passphrase" in api.post(HOSTS, sshd.arguments(privateKey=pasted)).json()["error"]
    public = (tmp_path / "key.pub").read_text()
    assert "without .pub" in api.post(HOSTS, sshd.arguments(privateKey=public)).json()["error"]
    assert api.post(HOSTS, sshd.arguments(privateKey=pasted, passphrase="open sesame")).json()["state"] == "connected"


def test_a_machine_behind_a_bastion_is_imported_and_its_port_survives_edits(api, machine, sshd, run):
    bastion = machine.serve()
    config = (
        f"\ufeffhost inner  # the GPU box\r\n  hostname 127.0.0.1\r\n  PORT {sshd.port}\r\n  ProxyJump gate\r\n\r\n"
        f"Host gate\r\n  HostName localhost\r\n  Port={bastion.port}\r\n  User tess\r\nHost *\r\n  User ada\r\n"
    )
    given = {"name": "box", "endpoint": {"host": "inner"}, "sshConfig": config, "password": PASSWORD}
    card = api.post(HOSTS, {**given, "hostKeyFingerprint": bastion.fingerprint}).json()
    assert (card["proxyJump"], card["state"]) == (f"tess@localhost:{bastion.port}", "credentials_refused")
    assert "password" not in bastion.log.read_text()  # the machine's own is not for the bastion
    card = api.put(f"{HOSTS}/box/credentials", {"jumpPrivateKey": machine.key}).json()
    assert card["offeredHostKey"]["place"] == f"127.0.0.1:{sshd.port}"
    api.post(f"{HOSTS}/box/trust-host-key", {"fingerprint": sshd.fingerprint})
    for edit in ({"name": "Box"}, {"endpoint": {"host": "127.0.0.1"}}, {"name": "box", "python": "python3"}):
        card = api.patch(f"{HOSTS}/{card['id']}", edit).json()
        assert (card["endpoint"]["port"], card["state"], card["username"]) == (sshd.port, "connected", "ada")
    assert run("true").json()["status"] == "succeeded"
    assert "Accepted publickey for tess" in bastion.log.read_text()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("Host other\n User ada", "no Host line for inner"),
        ("Include conf.d/*", "Include is not followed"),
        ("Host inner\n ProxyCommand nc %h %p", "ProxyCommand"),
        ("Host inner\n ProxyJump a\nHost a\n ProxyJump inner", "circle"),
        ("Host inner\n Port many", "many"),
    ],
)
def test_an_ssh_config_that_cannot_be_used_says_why(api, config, cause):
    reply = api.post(HOSTS, {"name": "box", "endpoint": {"host": "inner"}, "sshConfig": config, "password": "p"})
    assert (reply.status_code, Host.objects.count()) == (400, 0)
    assert cause in reply.json()["error"]


def test_a_second_type_of_host_key_is_no_alarm_and_a_replaced_key_is(api, machine):
    server = machine.serve()
    keygen(server.host_key, "rsa", "-b", "2048")
    server.restart()
    api.post(HOSTS, server.arguments())
    keygen(preferred := machine.folder / "preferred.key")
    server.restart(f"HostKey {preferred}")
    assert api.post(f"{HOSTS}/box/probe").json()["state"] == "connected"

    keygen(server.host_key, "rsa", "-b", "2048")
    server.restart(f"HostKey {preferred}")
    refused = api.post(f"{HOSTS}/box/probe")
    assert (refused.status_code, refused.json()["code"]) == (409, "SSH_HOST_KEY_CHANGED")
    assert "Accepted" not in server.log.read_text()
    assert api.post(f"{HOSTS}/box/trust-host-key", {"fingerprint": server.fingerprint}).json()["state"] == "connected"


def test_where_bwrap_cannot_start_the_card_says_why(api, machine, sshd, settings, run, client, console):
    machine.write(
        "ada", {"broken/bwrap": "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"}, 0o755
    )
    python = machine.python_with("no-sandbox", PATH=f"{machine.home()}/broken:/usr/bin:/bin")
    settings.SANDBOX = "auto"
    card = api.post(HOSTS, sshd.arguments(python=python)).json()
    assert card["machine"]["sandboxProblem"] == "bwrap cannot start: bwrap: setting up uid map: Permission denied"
    client.force_login(console.user)
    assert "setting up uid map: Permission denied" in client.get("/settings/runners").text
    assert run("true").json()["status"] == "succeeded"
    settings.SANDBOX = "required"
    assert run("true").json()["code"] == "sandbox_unavailable"


def test_a_sandboxed_command_sees_neither_keys_nor_other_sessions(sandboxed, box, run, machine):
    script = f"touch mine; ls -A ~ada/.ssh {box.facts['data_dir']} ..; touch ~ada/escaped"
    reply = run("bash", "-c", script).json()
    assert reply["status"] == "failed"
    assert not {"authorized_keys", "program", "executions"} & set(reply["output"].split())
    assert [path.name for path in Path(box.facts["data_dir"]).glob("workspaces/*/*")] == ["mine"]


def test_a_clock_that_is_108_s_behind_runs_warns_and_leaves_our_times(api, machine, sshd, run):
    need("faketime")
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")  # noqa: PTH207
    python = machine.python_with("slow-clock", LD_PRELOAD=library, FAKETIME="-108", FAKETIME_DONT_FAKE_MONOTONIC="0")
    card = api.post(HOSTS, sshd.arguments(python=python)).json()
    assert card["clockOffsetMs"] == pytest.approx(-108_000, abs=1000)
    assert "108 s behind" in card["warnings"][0]
    assert "NTP" in card["warnings"][0]
    before = timezone.now()
    step = Execution.objects.get(pk=run("sleep", "0.3").json()["id"]).steps.get()
    assert before - timedelta(seconds=1) < step.started_at < timezone.now()
    assert step.seconds >= 0.3


def test_a_connection_is_reused_and_a_new_one_sends_no_program(box, run, link, api):
    assert len(link.sent) > len(program.zipapp())
    opened = link.connections
    assert [run("true").json()["status"] for _ in range(3)] == ["succeeded"] * 3
    assert link.connections == opened
    link.mend(), link.sent.clear()
    assert run("true").json()["status"] == "succeeded"
    assert (link.connections, len(link.sent) < len(program.zipapp()) / 3) == (opened + 1, True)

    next(Path(box.facts["data_dir"]).glob("program/*.pyz")).write_bytes(b"damaged")
    log = [line["text"] for line in api.post(f"{HOSTS}/box/probe").json()["log"]]
    assert sum("Sent the Runner program" in line for line in log) == 2


@pytest.mark.parametrize("how", ["cut", "fall_silent"])
def test_a_machine_that_is_away_is_a_state_and_its_job_goes_on(box, run, link, api, home, monkeypatch, how):
    monkeypatch.setattr(connection, "SILENT_SECONDS", 1 if how == "fall_silent" else 15)
    monkeypatch.setattr("apps.runners.remote.ssh.CONNECT_SECONDS", 1 if how == "fall_silent" else 10)
    script = "echo once >> witness; until [ -e go ]; do sleep 0.05; done; echo done"
    command = run("sh", "-c", script, waitSeconds=0).json()
    getattr(link, how)()
    refused = run("touch", "elsewhere")
    seen = api.get(f"/api/commands/{command['id']}").json()
    assert seen["status"] in ("queued", "running")
    assert "box is not connected" in seen["problem"]
    assert (run("true").status_code, api.get(f"{HOSTS}/box").json()["state"]) == (503, "unreachable")
    assert not list(home.rglob("elsewhere"))

    (workspace := next(Path(box.facts["data_dir"]).glob("workspaces/*"))).joinpath("go").touch()
    link.mend()
    monkeypatch.undo()
    Host.objects.update(due_at=timezone.now())
    for waiting in (command, refused.json()):
        assert api.get(f"/api/commands/{waiting['id']}?waitSeconds=20").json()["status"] == "succeeded"
    assert (workspace / "witness").read_text() == "once\n"
    assert [event.kind for event in Event.objects.filter(subject=box.id)][-2:] == [
        "runner.unreachable",
        "runner.connected",
    ]


def test_only_staff_manage_machines_and_may_limit_one_to_named_users(box, api, api_of, person, sshd):
    bo, cy = (person(name) for name in ("bo", "cy"))
    for method, route, body in [
        ("post", HOSTS, sshd.arguments("other")),
        ("patch", f"{HOSTS}/box", {}),
        ("delete", f"{HOSTS}/box", None),
        ("post", f"{HOSTS}/box/probe", None),
        ("put", f"{HOSTS}/box/credentials", {"password": "p"}),
        ("post", f"{HOSTS}/box/trust-host-key", {"fingerprint": "f"}),
        ("put", "/api/package-sources", {}),
    ]:
        assert getattr(api_of(bo), method)(route, body).status_code == 403, route
    sessions = {caller: organise.default_session(caller) for caller in (bo, cy)}
    for caller, session in sessions.items():
        selection.select(caller, session, ["box"])
    api.patch(f"{HOSTS}/box", {"restricted": True, "allowedUsers": ["bo"]})

    def statuses(caller):
        client, session = api_of(caller), f"/api/sessions/{sessions[caller].id}"
        return [
            client.post(f"{session}/commands", {"args": ["true"], "runner": "box"}).status_code,
            client.post("/api/experiments", {"args": ["true"], "runner": "box"}).status_code,
            client.post(f"{session}/push", {"runner": "box"}).status_code,
            client.get("/api/runners/box/environments").status_code,
            client.post("/api/projects", {"name": "p", "remoteRunnerHostIds": ["box"]}).status_code,
        ]

    assert (statuses(bo), statuses(cy)) == ([201, 201, 200, 200, 201], [403] * 5)
    assert "127.0.0.1" not in json.dumps(api_of(cy).get("/api/runners").json()["results"][1])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "LOCAL"}, "cannot be called"),
        ({"name": "BOX"}, "called BOX already"),
        ({"endpoint": {"host": "ada@box:22"}}, "bare host name"),
        ({"proxyJump": "a b"}, "user@host:port"),
        ({"username": None}, "needs a username"),
        ({"privateKey": None}, "needs a password or a privateKey"),
        ({"allowedUsers": ["nobody-here"]}, "nobody-here"),
    ],
)
def test_a_bad_entry_is_refused_whole(api, sshd, changes, cause):
    Host.objects.create(name="box", port=22)
    assert cause in api.post(HOSTS, sshd.arguments(**{"name": "other", **changes})).json()["error"]
    assert Host.objects.count() == 1


def test_a_machine_at_work_is_neither_moved_nor_deleted_and_a_cancel_waits_for_it(box, run, link, api, console):
    session = organise.default_session(console)
    running = run("sleep", "60", waitSeconds=0).json()
    selection.select(console, session, []), selection.select(console, session.project, [])
    for refused in (api.patch(f"{HOSTS}/box", {"endpoint": {"port": 1}}), api.delete(f"{HOSTS}/box")):
        assert refused.json()["code"] == "runner_in_use"
    link.cut()
    unstarted = run("touch", "ran").json()
    for command in (running, unstarted):
        assert api.post(f"/api/commands/{command['id']}/cancel").status_code == 200
    link.mend(), Host.objects.update(due_at=timezone.now())
    api.get(f"/api/commands/{unstarted['id']}"), supervisor.watch_all_once()
    for command in (running, unstarted):
        assert api.get(f"/api/commands/{command['id']}?waitSeconds=20").json()["status"] == "cancelled"
    assert not list(Path(box.facts["data_dir"]).rglob("ran"))
