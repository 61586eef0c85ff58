"""Keep the secrets among a job's variables out of its provenance and its log."""

import re
from collections.abc import Mapping

from django.utils.crypto import salted_hmac

from apps.accounts import masking, vault
from apps.agents.rules import secret_values
from apps.experiments.models import Secret

MIN_MASKED = 16  # characters. SORT_KEY=accuracy must not blank that word out of every log
_WORDS = re.compile(r"[a-z]+([_./-][a-z]+\d{0,3})+")  # as in CACHE_KEY=imagenet_train_v2
_PINNED_URL = re.compile(r"\w+://[\w.-]+(/([0-9a-f]{40}|[\w.-]{1,15}|[a-zA-Z_.-]+))*")  # with a commit, and no key


def remember(project_id: str, env: Mapping[str, str]) -> None:
    """From now on they are masked in the Project. A value that only looks random, such as a commit, is not."""
    named = {name: value for name, value in env.items() if _may_hold_a_secret(name, value)}
    for secret in {one for one in secret_values.find(named) if len(one) >= MIN_MASKED}:
        digest = salted_hmac("secret", f"{project_id} {secret}", algorithm="sha256").hexdigest()
        if not Secret.objects.filter(pk=digest).exists():
            row = Secret(digest=digest, project_id=project_id, sealed=vault.seal(secret))
            Secret.objects.bulk_create([row], ignore_conflicts=True)


def masked(env: Mapping[str, str], mask: masking.Mask) -> dict[str, str]:
    return {
        name: masking.PLACEHOLDER if secret_values.is_secret(name, value) else mask.text(value)
        for name, value in env.items()
    }


def _may_hold_a_secret(name: str, value: str) -> bool:
    if "://" in value:
        return not _PINNED_URL.fullmatch(value)
    return secret_values.is_secret(name, "value") and not (name.lower().endswith("key") and _WORDS.fullmatch(value))
