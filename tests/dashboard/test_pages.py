import pytest
from django.apps import apps
from django.contrib import admin
from django.core.management import call_command
from django.urls import reverse
from django.utils import timezone

from apps.accounts import tokens
from apps.accounts.models import SignInTry
from apps.accounts.users import create_user
from apps.agents.arguments import SettingsArguments
from apps.agents.models import Activity, Marker
from apps.agents.setup import preferences
from apps.benchmarks import dispatch
from apps.benchmarks.arguments import PrepareArguments
from apps.benchmarks.models import DispatchRecord, PackFolder
from apps.campaigns.arguments import AutoArguments, KnowledgeArguments
from apps.campaigns.attempts import autopilot, consult
from apps.campaigns.models import Campaign
from apps.experiments.accounting import policy
from apps.experiments.arguments import PolicyArguments
from apps.experiments.models import Artifacts, CodeIndex, Experiment, Feed, Resource, Secret
from apps.experiments.setup import setups
from apps.knowledge.models import Passage, Vector
from apps.ledger.models import Duty, Event, Evidence
from apps.methods import authorizations
from apps.methods.models import Pace
from apps.methods.protocol.call import Call
from apps.projects import organise, selection, webhooks
from apps.projects.arguments import WebhookArguments
from apps.projects.models import Membership, Webhook
from apps.projects.storage import locations
from apps.runners.arguments import Sources
from apps.runners.conda import environments
from apps.runners.models import Environment, Host, Sharing
from apps.sweeps.arguments import SweepByHand
from apps.sweeps.lifecycle.start import start_by_hand
from tests.access.table import SWEEP
from tests.fake_agents import crash
from tests.methods.cast import Cast

SCRIPT = "<script>alert(1)</script>"


def test_users_text_is_text_on_every_page(signed_in, campaign_driver):
    reply = campaign_driver.start(name=SCRIPT, scope=SCRIPT).edit(5, f"sys.exit({SCRIPT!r})").round(hypothesis=SCRIPT)
    campaign = campaign_driver.campaign
    attempt = f"/campaigns/{campaign.id}/attempts/{reply.attempt_id}"
    for url in ("/", campaign.session.project, campaign.session, campaign, attempt, f"{attempt}/steps"):
        html = signed_in.get(url if isinstance(url, str) else url.get_absolute_url()).text
        assert SCRIPT not in html
        assert "&lt;script&gt;alert(1)" in html, url


def test_the_overview_says_what_needs_attention_and_what_runs(signed_in, campaign_driver):
    empty = signed_in.get("/").text
    assert "campaign scaffold" in empty
    assert "as trusted as the admin" in empty
    campaign_driver.start().edit(1, "sys.exit(4)").round()
    assert "exited with code 4" in signed_in.get("/").text
    signed_in.post(f"/campaigns/{campaign_driver.id}/resume", {"reason": "mended"})
    signed_in.post(f"/campaigns/{campaign_driver.id}/rounds", {"hypothesis": "again"})
    html = signed_in.get("/").text
    assert "Nothing is waiting for you" in html
    assert "Round 1, try 2" in html
    refused = signed_in.post(f"/campaigns/{campaign_driver.id}/final", {"reason": "done"}, follow=True)
    assert "still pending" in refused.text


def test_the_form_keeps_what_was_typed_and_says_what_is_wrong(signed_in, campaign_driver):
    url = f"/sessions/{organise.default_session(campaign_driver.caller).id}/campaigns/new"
    organise.grant_root(
        campaign_driver.caller, organise.default_session(campaign_driver.caller).project, str(campaign_driver.folder)
    )
    values = campaign_driver.arguments(include="solver.py\r\n\r\n", python=None, request_id="once")
    for changes, said in [({"rounds": "many"}, "valid integer"), ({"direction": ""}, "Metric key needs Direction")]:
        reply = signed_in.post(url, values | changes)
        assert (reply.status_code, said in reply.text, "measure.py" in reply.text) == (400, True, True)
    assert (
        signed_in.post(url, values).url == signed_in.post(url, values).url == Campaign.objects.get().get_absolute_url()
    )


def test_list_pages_use_a_fixed_number_of_queries(signed_in, campaign_driver, django_assert_max_num_queries):
    for number in range(12):
        campaign_driver.start(directory=str(campaign_driver.folder / str(number)))
    for url in ("/", "/api/campaigns", campaign_driver.campaign.session.get_absolute_url()):
        with django_assert_max_num_queries(22):
            assert signed_in.get(url).status_code == 200


def test_every_model_is_in_the_admin_with_filters_and_search(signed_in, campaign_driver, fake_agents):
    consult.deliver(
        campaign_driver.caller,
        campaign_driver.start(request_id="r").campaign,
        KnowledgeArguments(query="a", context_bytes=1),
    )
    campaign_driver.round(), Vector.objects.create(passage=Passage.objects.first(), values=b"")
    tokens.issue(campaign_driver.caller.user), Duty.objects.create(name="duty")
    organise.grant_root(campaign_driver.caller, campaign_driver.campaign.session.project, str(campaign_driver.folder))
    webhooks.set_webhook(fake_agents.caller, fake_agents.project, WebhookArguments(url="http://127.0.0.1:1/"))
    policy.change(fake_agents.caller, fake_agents.project, PolicyArguments())
    setups.check(fake_agents.caller, "runner")
    preferences.change(fake_agents.caller, fake_agents.project, None, SettingsArguments(model="m"))
    fake_agents.turn(task := fake_agents.task(group="g"), lambda agent: agent.submit("a"))
    fake_agents.end("a"), fake_agents.turn(task, lambda agent: agent.call("complete_group", summary="s"))
    host = Host.objects.create(name="box", port=22, state="connected")
    selection.select(fake_agents.caller, fake_agents.project, ["box"]), locations.note_use(task.session, host.id)
    task.session.syncs.create(paths=[], overwrite=False, created_by=fake_agents.caller.user)
    environments.set_sources(fake_agents.caller, Sources())
    Environment.objects.create(created_by=fake_agents.caller.user).revisions.create(
        number=1, asked=[], created_by=fake_agents.caller.user
    )
    autopilot.engage(fake_agents.caller, campaign_driver.campaign, AutoArguments(agent="worker"))
    job = dispatch.prepare(fake_agents.caller, PrepareArguments(title="t", prompt="p", workspace="w", max_minutes=1))
    DispatchRecord.objects.create(job_id=job.id, observation_id=job.prompt_sha256, created_by=fake_agents.caller.user)
    PackFolder.objects.create(path="/packs")
    call = Call(Cast.create(fake_agents.caller, "internagent-1-5").scope)
    authorizations.ask(call, "run", "Run", {}, call.cite("configuration")), call.scope.links.create()
    call.scope.jobs.create(inputs={}, stages=[]), Pace.objects.create(service="s", next_at=timezone.now())
    start_by_hand(fake_agents.caller, SweepByHand(**SWEEP)).trials.create(number=1, params={"n": 1})
    SignInTry.objects.create(), Sharing.objects.create(runner="local")
    feed = Feed.objects.create(resource=Resource.objects.filter(feed=None).first())
    feed.pieces.create(start=0, end=1, content=Evidence.objects.first())
    feed.resource.series.create(name="loss", last_text="1").chunks.create(index=0, first_step=0)
    Artifacts.objects.create(experiment=Experiment.objects.first())
    empty = dict.fromkeys(["code", "stamps", "git_stamps", "ignored"], ())
    CodeIndex.objects.create(key="k", project=feed.resource.project, checked_at=0, **empty)
    Secret.objects.create(digest="d", project=feed.resource.project)
    ours = {model for model in apps.get_models() if model.__module__.startswith("apps.")}
    for model in ours - {Activity, Marker, Webhook}:  # the Task's page shows the first; the others are secrets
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
def test_records_are_read_only_in_the_admin(signed_in, campaign_driver, model):
    campaign_driver.start()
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
    signed_in.post("/admin/accounts/token/", {"action": "revoked", "_selected_action": token.id})
    assert tokens.authenticate(secret) is None


def test_new_staff_can_grant_a_folder_and_a_user_can_be_deleted(signed_in, console, tmp_path):
    project, staff = organise.default_session(console).project, create_user("staff", staff=True)
    tokens.sign_in_link(leaver := create_user("leaver"))
    assert signed_in.post(f"/admin/accounts/user/{leaver.id}/delete/", {"post": "yes"}).status_code == 302
    signed_in.force_login(staff)
    signed_in.post("/admin/projects/grantedroot/add/", {"project": project.id, "path": str(tmp_path)})
    assert project.roots.get().path == str(tmp_path)
    assert signed_in.get("/admin/accounts/user/").status_code == 403


def test_the_admin_redelivers_abandons_and_cancels(signed_in, fake_agents):
    def act(model, action, row):
        signed_in.post(f"/admin/{model}/", {"action": action, "_selected_action": row.pk})
        row.refresh_from_db()
        return row

    fake_agents.turn(task := fake_agents.task(), lambda agent: [agent.submit(name) for name in "abc"])
    fake_agents.end("a"), fake_agents.end("b", state="mystery"), fake_agents.turn(task, crash)
    assert "tried again at" in signed_in.get(task.get_absolute_url()).text
    act("agents/notification", "queued-again", notification := task.notifications.get())
    assert fake_agents.state(task) == "awake"
    assert act("agents/notification", "abandoned", notification).state == "abandoned"
    assert act("experiments/experiment", "abandoned", task.experiments.get(run_id="b")).status == "abandoned"
    (
        act("experiments/experiment", "asked-to-stop", task.experiments.get(run_id="c")),
        fake_agents.poll(),
        fake_agents.poll(),
    )
    assert (fake_agents.toy.cancels, act("agents/task", "cancelled", task).state) == (["c"], "cancelled")


def test_a_profile_and_a_task_from_their_forms_to_what_needs_a_person(signed_in, fake_agents):
    form = {"name": "<b>Ada", "harness": "claude", "role": "worker", "file_scope": "workspace", "experiment_mcp": "on"}
    new_profile = f"/projects/{fake_agents.project.id}/agents/new"
    assert "This is not JSON" in signed_in.post(new_profile, form | {"mcp_servers": "["}).text
    signed_in.post(new_profile, form)
    profile, first = fake_agents.project.profiles.get(name="<b>Ada"), fake_agents.task()
    form = {"prompt": "<script>p", "agent": profile.id, "runner": "local", "request_id": "r", "depends_on": first.id}
    new_task = f"/sessions/{fake_agents.session.id}/tasks/new"
    kept = signed_in.post(new_task, form | {"max_turns": 0})
    assert ("greater than or equal to 1" in kept.text, "&lt;script&gt;p" in kept.text) == (True, True)
    made = {signed_in.post(new_task, form).url for _ in range(2)}
    assert made == {first.successors.get().get_absolute_url()}

    fake_agents.turn(first, lambda agent: agent.submit("<script>a"))
    assert "has not ended" in signed_in.get(first.get_absolute_url()).text
    signed_in.post(f"/tasks/{first.id}/cancel")
    pages = [
        signed_in.get(url).text
        for url in ("/", first.get_absolute_url(), *made, fake_agents.session.get_absolute_url())
    ]
    assert ("which is cancelled" in pages[0], "Still running" in pages[1], "<svg class" in pages[3]) == (True,) * 3
    assert not [page for page in pages if "<script>p" in page or "<script>a" in page or "<b>Ada" in page]


def test_health_needs_no_user_and_tells_what_is_down(client, home):
    reply = client.get("/healthz")
    assert (reply.status_code, reply.json()["database"], reply.json()["redis"]) == (503, True, False)


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", "--check", "--dry-run")
    assert call_command("check") is None
