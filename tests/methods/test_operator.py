"""The operator's entry points."""

import hashlib

import pytest

from apps.errors import Invalid
from apps.methods.models import Scope
from apps.projects import organise
from apps.projects.models import Role
from apps.runners.models import Environment
from tests.lab import Lab
from tests.methods.cast import EXAMPLES, Cast, example

SCRIPT = "<script>alert(1)</script>"


def test_a_scope_from_the_cli_has_its_tokens_and_its_id_is_used_once(tmp_path):
    lab, named = Lab(tmp_path).migrated(), ("--scope-id", "run 1")
    create = ("methods", "scope", "create", "--method", "raven-host", *named)
    issued = lab.run(*create, "--config", EXAMPLES / "raven-host/scope.toml", "--run-id", "theirs", "--shared-token")
    assert list(issued["tokens"]) == ["main", "preflight", "specialist_a", "specialist_b", "judge", "audit"]
    assert list(issued["environment"]) == [
        f"SCIENCEEVOLVE_RAVEN_{end}" for end in ("BACKEND_URL", "BACKEND_TOKEN", "SCOPE_ID")
    ]
    assert lab.run(*create, code=2)["code"] == "scope_exists"
    shown = lab.run("methods", "scope", "show", *named)
    assert (shown["run_id"], shown["has_shared_token"], "no reproduction" in shown["notes"][0]) == (
        "theirs",
        True,
        True,
    )
    assert issued["tokens"]["main"].encode() not in (lab.home / "db.sqlite3").read_bytes()


def test_a_configuration_is_frozen_however_it_was_saved(console, tmp_path):
    clean, path = Cast.create(console, "internagent-1-5"), example("internagent-1-5", tmp_path / "scope")
    path.write_text(path.read_text().replace("minimize", "Minimise"), "utf-8-sig", newline="\r\n")
    cast = Cast.create(console, "internagent-1-5", path)
    path.with_name("score.py").unlink()
    assert cast.main.get_capabilities()["digests"] == clean.main.get_capabilities()["digests"]


def test_capabilities_have_digests_of_the_embedding_model_and_the_environment(console, settings, tmp_path):
    cast, made = Cast.create(console, "raven-host"), {"created_by": console.user}

    def digests():
        found = cast.main.get_capabilities()
        return found["capabilities"]["embeddings"]["weightsSha256"], found["digests"]["environment"]

    settings.EMBEDDING_MODEL = str(tmp_path)
    assert digests() == (None, None)
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    revision = Environment.objects.create(**made).revisions.create(number=1, asked=[], packages=["a"], **made)
    Scope.objects.update(surroundings=cast.scope.surroundings | {"revision_id": revision.id})
    assert digests() == tuple(hashlib.sha256(content).hexdigest() for content in (b"weights", b'["a"]'))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (("jobs = 50", "jbos = 50"), "budget.jbos"),
        (('"baseline.py"', '"../baseline.py"'), "within the configuration's own folder"),
        (('"baseline.py"', '"missing.py"'), "missing.py"),
        (("{python}", "{pyton}"), "did you mean {python}"),
        (("101, 102", "101, 101"), "given twice"),
        (("[budget]", "[budget"), "TOML"),
    ],
)
def test_a_bad_configuration_is_refused_by_its_cause(console, tmp_path, change, said):
    with pytest.raises(Invalid, match=said):
        Cast.create(console, "internagent-1-5", example("internagent-1-5", tmp_path / "scope", change))
    assert not Scope.objects.exists()


def test_a_scorers_file_is_not_given_to_candidates_with_its_folder(console, tmp_path):
    changes = [('"samples.json"]', '"data"]'), ('["score.py"]', '["score.py", "data/labels"]')]
    config = example("internagent-1-5", tmp_path / "scope", *changes, files={"data/labels": "1"})
    with pytest.raises(Invalid, match="data/labels lies in data, which candidates get"):
        Cast.create(console, "internagent-1-5", config)


def test_rest_reads_no_configuration_from_outside_the_workspace(api):
    given = {"method": "raven-host", "scopeId": "s", "config": str(EXAMPLES / "raven-host/scope.toml")}
    assert api.post("/api/scopes", given).status_code == 403
    assert api.post("/api/scopes", {"method": "raven", "scopeId": "s"}).json()["code"] == "unknown_method"


def test_agents_text_is_text_on_the_pages(console, client):
    client.force_login(console.user)
    assert "sdm_" in client.post("/scopes/new", {"method": "raven-host", "scope_id": "from the form"}).text
    cast = Cast.create(console, "raven-host", scope_id=SCRIPT)
    plan = cast.main.record_host_plan(graph={"nodes": [{"id": "n", "task": SCRIPT}]}, assignments={"n": "specialist_a"})
    for url in ("/scopes", cast.scope.get_absolute_url(), f"/artifacts/{plan['receiptId']}"):
        assert ("&lt;script&gt;alert" in client.get(url).text, SCRIPT in client.get(url).text) == (True, False)


def test_tokens_hold_only_while_their_scopes_creator_is_an_editor(console, person, api):
    ada, session = person("ada"), organise.default_session(console)
    organise.set_role(console, session.project, ada.user, Role.EDITOR)
    cast = Cast.create(ada, "raven-host", session=session.id)
    scope, request = cast.scope, cast.envelope("main", "get_state", {})
    for role, status in [(Role.EDITOR, 200), (Role.VIEWER, 401), (None, 401)]:
        organise.set_role(console, session.project, ada.user, role)
        assert cast.post("main", request).status_code == status
    assert api.post(f"/api/scopes/{scope.id}/tokens", {}).json()["code"] == "creator_gone"
