import base64
import json
import textwrap
import time
import tomllib
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.accounts.masking import MAX_INDEXED_CHARACTERS, PIECE_LENGTH, Mask
from apps.agents.rules import secret_values
from tests import clis

KEY = "sk-made-up-7Hq2LmX9vB4nR8tY1cW6zK3dF5gJ0pAs"
RANDOM = "f3A9c2Zk71Qm8xLp40Tb"


@pytest.mark.parametrize("mask", [Mask, lambda secrets: Mask(others=secrets)], ids=["readable", "other"])
def test_each_spelling_is_masked_and_the_rest_is_kept(mask):
    secret = 'pä"ss w/rd+1?>~'
    masked = mask([secret]).text
    for spelling in (secret, json.dumps(secret)[1:-1], quote_plus(secret)):
        assert masked(f"a {spelling}, {spelling}") == "a [masked], [masked]"
    for before in ("", "u", "u:"):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            shown = masked(encode(f"{before}{secret}\n".encode()).decode())
            assert len(shown.replace("[masked]", "").rstrip("=")) <= 6


@given(st.integers(0, len(KEY)), st.integers(0, len(KEY)), st.text(" \n.", max_size=13))
def test_a_cut_leaves_less_than_a_piece_wherever_it_falls(start, end, around):
    part = KEY[start:end]
    expected = "[masked]" if len(part) >= PIECE_LENGTH else part
    assert Mask([KEY]).text(around + part + around) == around + expected + around


def test_wrapped_base64_is_masked():
    printed = textwrap.fill(base64.b64encode(f"A=1\nKEY={KEY}\n".encode()).decode(), 32)
    assert Mask([KEY]).text(printed).count("[masked]") == 2


def test_a_key_that_the_writer_cannot_read_gives_no_answer_to_a_guess():
    guesses = " ".join(KEY[:length] for length in range(len(KEY)))
    assert Mask(others=[KEY]).text(guesses) == guesses


def test_short_values_other_bytes_and_numbers_are_left_alone():
    mask = Mask(["1", "false", "ollama", KEY])
    assert mask.content(b"\xff1 false ollama \xc3" + KEY.encode()) == b"\xff1 false ollama \xc3[masked]"
    assert mask.document({KEY: [1.5, None, f"={KEY}"]}) == {"[masked]": [1.5, None, "=[masked]"]}


def test_our_own_tokens_are_known_by_their_form():
    name = "sd_xl_turbo_finetune_lr_0001_batch_32_seed_004"
    tokens = [prefix + "aB3-_" * 8 + "xyz" for prefix in ("sd_", "sda_", "sdt_", "sdm_")]
    assert (len(name), Mask().text(" ".join([name, *tokens]))) == (len(tokens[0]), name + " [masked]" * 4)


def test_huge_or_repetitive_secrets_are_masked_in_linear_time():
    huge, began = "aB3" * MAX_INDEXED_CHARACTERS, time.monotonic()
    assert Mask([huge, "x" * 20_000]).text(f"{huge} {'x' * 200_000}") == "[masked] [masked]"
    assert time.monotonic() - began < 10


@pytest.mark.parametrize(
    ("value", "secrets"),
    [
        ({"ANTHROPIC_API_KEY": "plain words", "PGPASSWORD": "hunter22"}, ["plain words", "hunter22"]),
        ({"AWS_BEARER_TOKEN_BEDROCK": "plain-words", "API_KEY_2": "x"}, ["plain-words", "x"]),
        ({"AWS_SECRET_ACCESS_KEY": f"/{RANDOM}"}, [f"/{RANDOM}"]),
        ({"Authorization": "Bearer plain-words", "X-Lab": "bearer other-words"}, ["plain-words", "other-words"]),
        ({"ANYTHING": RANDOM, "PADDED": f"{RANDOM}x=="}, [RANDOM, f"{RANDOM}x"]),
        ({"HTTPS_PROXY": "http://me:pass%40word@proxy.example:3128"}, ["pass@word"]),
        ({"url": f"https://a.example/{RANDOM}/mcp?api_key=plain-words&v=2"}, [RANDOM, "plain-words"]),
        ({"ANTHROPIC_CUSTOM_HEADERS": "X-Team: chemistry\nX-Api-Key: plain-words"}, ["plain-words"]),
        ({"command": ["npx", "--api-key", "one", "--token=two", "--region", "us-east-1"]}, ["one", "two"]),
        ({"SETTINGS": '{"provider": {"apiKey": "plain-words", "name": "scripted"}}'}, ["plain-words"]),
        (tomllib.loads('[p]\nexperimental_bearer_token = "plain-words"\nenv_key = "OPENAI_API_KEY"'), ["plain-words"]),
    ],
)
def test_secrets_are_found_by_name_or_by_look(value, secrets):
    assert list(secret_values.find(value)) == secrets


def test_ordinary_values_are_no_secrets():
    ordinary = {
        "DISABLE_TELEMETRY": "1",
        "ENABLE_TOOL_SEARCH": "false",
        "ANTHROPIC_MODEL": "claude-sonnet-4-5-20250929",
        "FALLBACK": "us.anthropic.claude-3-7-sonnet-20250219-v1:0",
        "WEIGHTS": "Qwen/Qwen2.5-Coder-32B-Instruct",
        "ANTHROPIC_BASE_URL": "https://gateway.lab.example:8443/anthropic/v1",
        "AUTH_URL": "https://login.lab.example/oauth2/token",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "100000000",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/lab/service-account.json",
        "PATH": f"/nix/store/{RANDOM}/bin:/usr/bin",
        "AUTH_MODE": "oauth-personal",
        "apiKeyHelper": "print-the-key --quiet",
        "apiKey": "{env:OPENAI_API_KEY}",
        "Content-Type": "application/json",
        "NODE_ENV": "production",
        "codex": tomllib.loads(clis.CODEX.format(url="http://127.0.0.1:8000")),
    }
    assert list(secret_values.find(ordinary)) == []
