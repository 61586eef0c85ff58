import pytest
from django.utils import timezone

from apps.accounts import passwords, tokens
from apps.accounts.models import SignInTry
from tests.access.asgi import first_answer
from tests.lab import Lab


@pytest.fixture
def sign_in(client, person):
    person("member", password="right", is_staff=True)

    def send(name="member", password="wrong", address="192.0.2.1", page="/sign-in"):
        client.logout()
        return client.post(page, {"username": name, "password": password}, REMOTE_ADDR=address).status_code

    return send


@pytest.mark.long
def test_guesses_at_one_name_are_limited_on_both_pages_for_a_while(sign_in, client):
    assert [sign_in(), sign_in(password="right")] == [200, 302]
    assert {sign_in(address=f"192.0.2.{number}") for number in range(passwords.MAX_FOR_A_NAME)} == {200}
    assert [sign_in(password="right", page=page) for page in ("/sign-in", "/admin/login/")] == [429, 429]
    assert sign_in("another") == 200
    SignInTry.objects.update(created_at=timezone.now().replace(year=2000))
    assert (sign_in(password="right"), SignInTry.objects.count()) == (302, 0)


@pytest.mark.long
def test_guesses_from_one_address_are_limited_and_its_own_sign_in_does_not_reset_that(sign_in):
    assert {sign_in(f"name-{number}") for number in range(passwords.MAX_FROM_AN_ADDRESS - 1)} == {200}
    assert [sign_in(password="right"), sign_in("last"), sign_in("one more")] == [302, 200, 429]
    assert sign_in(password="right", address="192.0.2.2") == 302


@pytest.mark.long
def test_only_a_user_can_make_the_server_store_a_large_body(console, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000

    def send(secret, ends):
        headers = {"host": "localhost", "authorization": f"Bearer {secret}"}
        parts = [{"type": "http.request", "body": bytes(600), "more_body": more} for more in (True, not ends)]
        return first_answer({"type": "http", "method": "POST", "path": "/"}, headers, *parts)["status"]

    assert send("made-up", ends=False) == 413
    assert send(tokens.issue(console.user)[1], ends=True) == 403  # Django has it, and finds no CSRF token


def test_an_https_address_gives_the_production_settings(tmp_path):
    check = ("manage", "check", "--deploy", "--fail-level=WARNING")
    for address, code in [("https://lab.example.org", 0), ("http://lab.example.org", 1)]:
        with Lab(tmp_path, SCIENCEDISCOVERY_PUBLIC_URL=address).spawn(*check) as process:
            assert process.wait() == code
