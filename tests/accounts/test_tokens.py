import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from apps.accounts import tokens
from apps.accounts.models import Token, User
from apps.accounts.users import create_user
from apps.ledger.models import Event
from apps.projects import organise
from apps.projects.arguments import ProjectArguments
from apps.projects.models import Role


def ask(client, secret):
    return client.get("/api/projects", headers={"Authorization": f"Bearer {secret}"})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda: Token.objects.update(expires_at=timezone.now() - timedelta(seconds=1)),
        lambda: tokens.revoke(Token.objects.get().id, Token.objects.all()),
        lambda: User.objects.update(is_active=False),
        lambda: Token.objects.update(purpose=Token.Purpose.SIGN_IN),
    ],
    ids=["expired", "revoked", "inactive-user", "sign-in-link"],
)
def test_a_token_is_stored_hashed_and_works_until_it_is_spoilt(client, person, spoil):
    _, secret = tokens.issue(person("member").user)
    assert secret not in str(Token.objects.values().get())
    assert ask(client, secret).status_code == 200
    spoil()
    reply = ask(client, secret)
    assert (reply.status_code, reply.json()["code"]) == (401, "authentication_failed")


def test_a_link_survives_a_preview_signs_in_once_and_leads_nowhere_else(client, person):
    link, preview = tokens.sign_in_link(person("member").user), Client()
    assert "Sign in as member" in preview.get(link).text
    assert preview.get("/").url.startswith("/sign-in")
    assert client.post(f"{link}?next=//elsewhere.example").url == "/"
    assert client.get("/").status_code == 200
    client.post("/sign-out")
    for again in (client.get, client.post):
        assert "used already" in again(link, follow=True).text
    assert client.get("/").url.startswith("/sign-in")


def test_a_link_lets_a_forgotten_password_be_replaced_once_and_that_ends_older_links(client, person):
    user = person("member", password="a forgotten phrase").user
    older, link = tokens.sign_in_link(user), tokens.sign_in_link(user)
    assert "Old password" not in client.post(link, {"set_password": "yes"}, follow=True).text
    new = dict.fromkeys(["new_password1", "new_password2"], "a made-up phrase 7")
    assert client.post("/account/password", new).status_code == 302
    assert User.objects.get(username="member").check_password("a made-up phrase 7")
    assert "Old password" in client.get("/account/password").text
    assert "used already" in Client().post(older, follow=True).text


def test_what_the_admin_does_to_users_is_in_the_audit_trail(console, client):
    client.force_login(console.user)
    password = {"usable_password": "true", **dict.fromkeys(["password1", "password2"], "a made-up phrase 7")}
    client.post("/admin/accounts/user/add/", {"username": "guest", **password})
    guest = User.objects.get(username="guest")
    client.post(f"/admin/accounts/user/{guest.pk}/password/", password)
    client.post("/admin/accounts/user/", {"action": "delete_selected", "_selected_action": guest.pk, "post": "yes"})
    trail = [("user.created", "admin"), ("user.password_set", ""), ("user.changed", "admin"), ("user.deleted", "admin")]
    assert list(Event.objects.filter(subject=f"user_{guest.pk}").order_by("id").values_list("kind", "actor")) == trail


def test_the_admin_cannot_delete_the_last_owners_of_a_project(console, client, person):
    first, second = person("first"), person("second")
    project = organise.create_project(first, ProjectArguments(name="Shared"))
    organise.set_role(first, project, second.user, Role.OWNER)
    client.force_login(console.user)
    both = {"action": "delete_selected", "_selected_action": [first.user.pk, second.user.pk], "post": "yes"}
    assert "is owner of Shared" in client.post("/admin/accounts/user/", both).text
    for user in (first.user, second.user):
        client.post(f"/admin/accounts/user/{user.pk}/delete/", {"post": "yes"})
    assert [row.user.username for row in project.memberships.all()] == ["second"]


def test_a_newcomer_sets_a_password_and_then_needs_it_to_change_it(client, person):
    client.force_login(person("member").user)
    new = dict.fromkeys(["new_password1", "new_password2"], "a made-up phrase 7")
    assert client.post("/account/password", new).status_code == 302
    assert "Old password" in client.post("/account/password", new).text
    client.post("/sign-out")
    assert client.post("/sign-in", {"username": "member", "password": "a made-up phrase 7"}).url == "/"


def test_people_make_and_revoke_their_own_tokens_only(client, person):
    others, _ = tokens.issue(person("other").user)
    client.force_login(person("member").user)
    secret = re.search(r"sd_[\w-]+", client.post("/account", {"name": "laptop", "days": 1}).text)[0]
    assert secret not in client.get("/account").text
    assert client.post(f"/account/tokens/{others.id}/revoke").status_code == 404
    client.post(f"/account/tokens/{tokens.authenticate(secret).id}/revoke")
    assert tokens.authenticate(secret) is None


def test_users_and_tokens_leave_an_audit_trail(console, client):
    client.force_login(member := create_user("member"))
    client.post("/account", {"name": "laptop"})
    for _ in range(2):
        client.post(f"/account/tokens/{member.tokens.get().id}/revoke")
    trail = [("user.created", ""), ("token.issued", "member"), ("token.revoked", "member")]
    assert list(Event.objects.order_by("id").values_list("kind", "actor")) == trail


def test_ticking_staff_gives_what_staff_may_do(person, client):
    client.force_login(person("member", is_staff=True).user)
    lists = ("projects/grantedroot", "accounts/user")
    assert [client.get(f"/admin/{name}/").status_code for name in lists] == [200, 403]
