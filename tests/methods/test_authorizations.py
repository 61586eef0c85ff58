from dataclasses import replace
from pathlib import Path

import pytest
from django.db import transaction
from django.utils import timezone

from apps.accounts.users import Bounds
from apps.errors import Refusal
from apps.methods import authorizations
from apps.methods.arguments import GrantArguments
from apps.methods.models import Authorization
from apps.methods.protocol.call import Call
from tests.methods.cast import Cast

TERMS = {"code": "a", "device": "d"}


@pytest.fixture
def call(console):
    return Call(Cast.create(console, "raven-host").scope, "main")


@pytest.fixture
def signed_in(client, console):
    client.force_login(console.user)
    return client


def ask(call):
    return authorizations.ask(call, "run", "Run it", TERMS, call.cite("configuration")).authorization_id


def spend(call, named, purpose="run", **changes):
    try:
        with transaction.atomic():
            return authorizations.spend(call, named, purpose, TERMS | changes).used
    except Refusal as refusal:
        return refusal.code.removeprefix("authorization_")


def test_a_grant_holds_for_its_terms_its_uses_and_its_time(call, signed_in):
    named = ask(call)
    assert (ask(call), spend(call, named), "Run it" in signed_in.get("/").text) == (named, "pending", True)
    signed_in.post(f"/authorizations/{named}/grant", {"uses": 2})
    assert (spend(call, named, code="b"), spend(call, named, "deployment")) == ("mismatch", "not_found")
    assert [spend(call, named) for _ in range(3)] == [1, 2, "spent"]
    assert signed_in.post(f"/api/authorizations/{named}/grant", {}, "application/json").status_code == 409

    again = signed_in.post(f"/authorizations/{named}/again").url.rpartition("/")[2]
    signed_in.post(f"/authorizations/{again}/grant")
    Authorization.objects.filter(pk=again).update(expires_at=timezone.now())
    assert (spend(call, again), call.scope.revision) == ("expired", 0)


def test_no_token_grants_but_one_can_refuse_or_revoke(call, api, console, signed_in):
    named = ask(call)
    assert api.post(f"/api/authorizations/{named}/grant", {}).json()["code"] == "person_only"
    assert api.post(f"/authorizations/{named}/grant").url.startswith("/sign-in")
    for caller in (console, replace(console, at_console=False, bounds=Bounds(call.scope.stream, "", "", "", Path))):
        with pytest.raises(Refusal, match="Only a person"):
            authorizations.grant(caller, Authorization.objects.get(), GrantArguments())
    api.post(f"/api/authorizations/{named}/refuse", {"reason": "Too hot"})
    assert spend(call, named) == "refused"
    signed_in.post(f"/authorizations/{(second := ask(call))}/grant")
    api.post(f"/api/authorizations/{second}/refuse", {})
    assert spend(call, second) == "revoked"
