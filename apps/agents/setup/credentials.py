"""The credentials to mask in a Project's output: those of the harnesses, and of its own connectors and jobs."""

import contextlib
import functools
import json
import tomllib
from collections.abc import Iterator
from typing import NamedTuple

from apps.accounts import vault
from apps.accounts.masking import Mask
from apps.agents.models import Harness, Preferences, Profile
from apps.agents.rules import secret_values
from apps.agents.setup import harness_access
from apps.errors import Unavailable
from apps.ledger import work


class StoredHarness(NamedTuple):
    config: str
    sealed_environment: str
    arguments: str  # as JSON, so that this can be a cache's key
    usable: bool


def mask_for(project_id: str | None) -> Mask:
    """A Project's mask. The rows are read on each call, so that a key is masked as soon as it is set.

    Other Projects' connectors are left out, or any editor could choose words to blank out of everyone's logs.
    """
    project_id = project_id or ""
    rows = list(Harness.objects.all())
    usable = set(harness_access.usable(project_id).order_by().values_list("pk", flat=True)) if rows else set()
    harnesses = tuple(
        StoredHarness(row.config, row.sealed_environment, json.dumps(row.command[1:]), row.pk in usable) for row in rows
    )
    of_profiles = Profile.objects.filter(project=project_id).order_by().values_list("sealed_mcp_servers", flat=True)
    of_settings = Preferences.objects.filter(project=project_id).order_by().values_list("sealed_connectors", flat=True)
    of_jobs = frozenset(sealed for kind in work.kinds() for sealed in kind.sealed_secrets(project_id))
    return _mask(harnesses, frozenset(filter(None, of_profiles.union(of_settings))), of_jobs)


@functools.lru_cache(maxsize=32)
def _mask(
    harnesses: tuple[StoredHarness, ...], sealed_connectors: frozenset[str], sealed_of_jobs: frozenset[str]
) -> Mask:
    readable = [secret for harness in harnesses if harness.usable for secret in _of_harness(harness)]
    readable += [secret for sealed in sorted(sealed_connectors) for secret in _of_sealed(sealed)]
    others = [secret for harness in harnesses if not harness.usable for secret in _of_harness(harness)]
    for sealed in sealed_of_jobs:
        with contextlib.suppress(Unavailable):
            others.append(vault.unseal(sealed))
    return Mask(readable, others)


def _of_harness(harness: StoredHarness) -> Iterator[str]:
    yield from _of_sealed(harness.sealed_environment)
    yield from secret_values.find(harness.arguments)
    try:
        yield from secret_values.find(tomllib.loads(harness.config))
    except tomllib.TOMLDecodeError:  # the other harnesses take JSON, which `find` reads by itself
        yield from secret_values.find(harness.config)


def _of_sealed(sealed: str) -> Iterator[str]:
    with contextlib.suppress(Unavailable):  # sealed under a lost key, so no agent can be given it either
        yield from secret_values.find(vault.unseal(sealed))
