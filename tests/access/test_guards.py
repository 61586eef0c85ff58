import asyncio

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.utils import timezone

from apps.accounts import passwords, tokens
from apps.accounts.models import SignInTry
from apps.dashboard import consumers
from sciencediscovery import guards
from sciencediscovery.asgi import application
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


@pytest.mark.long
def test_a_websocket_is_closed_after_its_user_signs_out(client, person, monkeypatch):
    monkeypatch.setattr(consumers, "RECHECK_SECONDS", (0.01, 0.01))
    client.force_login(person("member").user)
    cookie = "; ".join(cookie.OutputString([]) for cookie in client.cookies.values()).encode()
    headers = [(b"host", b"localhost"), (b"origin", b"http://localhost"), (b"cookie", cookie)]

    @async_to_sync
    async def listen():
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "websocket.connect"})
        scope = {"type": "websocket", "path": "/ws/overview", "headers": headers}
        running = asyncio.create_task(application(scope, incoming.get, outgoing.put))
        assert (await outgoing.get())["type"] == "websocket.accept"
        await asyncio.sleep(0.2)
        assert outgoing.empty()
        await sync_to_async(client.logout)()
        assert (await asyncio.wait_for(outgoing.get(), 30))["type"] == "websocket.close"
        incoming.put_nowait({"type": "websocket.disconnect", "code": 1000})
        await running

    listen()


def test_redraws_take_turns_and_hold_up_nothing_else():
    steps = []

    async def django(scope, receive, send):
        steps.append(f"+{scope['path']}")
        await asyncio.sleep(0)
        steps.append(f"-{scope['path']}")

    @async_to_sync
    async def both(headers):
        guarded = guards.redraws_take_turns(django)
        await asyncio.gather(*(guarded({"path": path, "headers": headers}, None, None) for path in "ab"))

    both([(b"x-redraw", b"1")]), both([])
    assert " ".join(steps) == "+a -a +b -b +a +b -a -b"


def test_an_https_address_gives_the_production_settings(tmp_path):
    check = ("manage", "check", "--deploy", "--fail-level=WARNING")
    for address, code in [("https://lab.example.org", 0), ("http://lab.example.org", 1)]:
        with Lab(tmp_path, SCIENCEDISCOVERY_PUBLIC_URL=address).spawn(*check) as process:
            assert process.wait() == code
