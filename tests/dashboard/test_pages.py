import pytest
from django.apps import apps
from django.contrib import admin
from django.core.management import call_command
from django.urls import reverse

from apps.accounts import tokens
from apps.accounts.users import create_user
from apps.campaigns.models import Campaign
from apps.ledger.models import Duty, Event, Evidence
from apps.projects import organise
from apps.projects.models import Membership

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def signed_in(client, console):
    client.force_login(console.user)
    return client


def test_users_text_is_text_on_every_page(signed_in, bench):
    reply = bench.start(name=SCRIPT, scope=SCRIPT).edit(5, f"sys.exit({SCRIPT!r})").round(hypothesis=SCRIPT)
    campaign = bench.campaign
    attempt = f"/campaigns/{campaign.id}/attempts/{reply.attempt_id}"
    for url in ("/", campaign.session.project, campaign.session, campaign, attempt, f"{attempt}/steps"):
        html = signed_in.get(url if isinstance(url, str) else url.get_absolute_url()).text
        assert SCRIPT not in html
        assert "&lt;script&gt;alert(1)" in html, url


def test_the_overview_says_what_needs_attention_and_what_runs(signed_in, bench):
    empty = signed_in.get("/").text
    assert "campaign scaffold" in empty
    assert "as trusted as the admin" in empty
    bench.start().edit(1, "sys.exit(4)").round()
    assert "exited with code 4" in signed_in.get("/").text
    signed_in.post(f"/campaigns/{bench.id}/resume", {"reason": "mended"})
    signed_in.post(f"/campaigns/{bench.id}/round", {"hypothesis": "again"})
    html = signed_in.get("/").text
    assert "Nothing is waiting for you" in html
    assert "Round 1, try 2" in html
    assert "still pending" in signed_in.post(f"/campaigns/{bench.id}/check", follow=True).text


def test_the_form_keeps_what_was_typed_and_says_what_is_wrong(signed_in, bench):
    url = f"/sessions/{organise.default_session(bench.caller).id}/campaigns/new"
    organise.grant_root(bench.caller, organise.default_session(bench.caller).project, str(bench.folder))
    values = bench.arguments(include="solver.py\r\n\r\n", python=None, request_id="once")
    for changes, said in [({"rounds": "many"}, "valid integer"), ({"direction": ""}, "Metric key needs Direction")]:
        reply = signed_in.post(url, values | changes)
        assert (reply.status_code, said in reply.text, "measure.py" in reply.text) == (400, True, True)
    assert (
        signed_in.post(url, values).url == signed_in.post(url, values).url == Campaign.objects.get().get_absolute_url()
    )


def test_list_pages_use_a_fixed_number_of_queries(signed_in, bench, django_assert_max_num_queries):
    for number in range(12):
        bench.start(directory=str(bench.folder / str(number)))
    for url in ("/", "/api/campaigns", bench.campaign.session.get_absolute_url()):
        with django_assert_max_num_queries(10):
            assert signed_in.get(url).status_code == 200


def test_every_model_is_in_the_admin_with_filters_and_search(signed_in, bench):
    bench.start(request_id="r").round()
    tokens.issue(bench.caller.user), Duty.objects.create(name="duty")
    organise.grant_root(bench.caller, bench.campaign.session.project, str(bench.folder))
    for model in (model for model in apps.get_models() if model.__module__.startswith("apps.")):
        options, name = admin.site.get_model_admin(model), f"admin:{model._meta.app_label}_{model._meta.model_name}"
        assert options.list_filter, model
        assert options.search_fields, model
        for query in ("", "?q=a"):
            assert signed_in.get(reverse(f"{name}_changelist") + query).status_code == 200
        assert (
            signed_in.get(reverse(f"{name}_change", args=[admin.utils.quote(model.objects.first().pk)])).status_code
            == 200
        )


@pytest.mark.parametrize("model", [Event, Evidence, Campaign])
def test_records_are_read_only_in_the_admin(signed_in, bench, model):
    bench.start()
    base, pk = f"/admin/{model._meta.app_label}/{model._meta.model_name}", model.objects.first().pk
    for path in ("add", f"{pk}/change", f"{pk}/delete"):
        assert signed_in.post(f"{base}/{path}/", {"post": "yes"}).status_code == 403


def test_the_admin_changes_access_through_the_same_actions(signed_in, console, person, tmp_path):
    project, guest = organise.default_session(console).project, person("guest").user
    signed_in.post("/admin/projects/membership/add/", {"project": project.id, "user": guest.id, "role": "viewer"})
    signed_in.post("/admin/projects/grantedroot/add/", {"project": project.id, "path": str(tmp_path)})
    assert list(Event.objects.order_by("id").values_list("kind", flat=True))[-2:] == ["member.changed", "root.granted"]
    assert "not the full path" in signed_in.post("/admin/projects/grantedroot/add/", {"path": "x"}).text
    only_owner = Membership.objects.get(role="owner").id
    assert signed_in.post(f"/admin/projects/membership/{only_owner}/delete/", {"post": "yes"}).status_code == 409
    token, secret = tokens.issue(guest)
    signed_in.post("/admin/accounts/token/", {"action": "revoke", "_selected_action": token.id})
    assert tokens.authenticate(secret) is None


def test_new_staff_can_grant_a_folder_and_a_user_can_be_deleted(signed_in, console, tmp_path):
    project, staff = organise.default_session(console).project, create_user("staff", staff=True)
    tokens.sign_in_link(leaver := create_user("leaver"))
    assert signed_in.post(f"/admin/accounts/user/{leaver.id}/delete/", {"post": "yes"}).status_code == 302
    signed_in.force_login(staff)
    signed_in.post("/admin/projects/grantedroot/add/", {"project": project.id, "path": str(tmp_path)})
    assert project.roots.get().path == str(tmp_path)
    assert signed_in.get("/admin/accounts/user/").status_code == 403


def test_health_needs_no_user_and_tells_what_is_down(client, home):
    reply = client.get("/healthz")
    assert (reply.status_code, reply.json()["database"], reply.json()["redis"]) == (503, True, False)


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", "--check", "--dry-run")
    assert call_command("check") is None
