"""What a lab holds. As a program, it prints that, and the status of each page that it is given."""

import json
import sys
import warnings

from django.apps import apps

from sciencediscovery import startup


def facts():
    from apps.accounts import vault
    from apps.campaigns.models import Campaign
    from apps.ledger import evidence
    from apps.ledger.models import Evidence

    rows = {
        model: list(model.objects.order_by("pk")) for model in apps.get_models() if model.__module__.startswith("apps.")
    }
    sealed = [value for some in rows.values() for row in some for name, value in vars(row).items() if "sealed_" in name]
    hashes = Evidence.objects.values_list("sha256", flat=True)
    complete = Campaign.objects.filter(state="completed")
    return {
        "rows": {model._meta.label: len(some) for model, some in rows.items()},
        "credentials": sorted({evidence.digest(vault.unseal(value)) for value in sealed}),
        "evidence": {sha256: len(evidence.read(sha256)) for sha256 in sorted(hashes)},  # which checks each hash
        "root_digests": {f"{one.path.parent.name}/{one.id}": one.latest.observation_id for one in complete},
    }


def signed_in(client):
    from apps.accounts.users import operator

    client.force_login(operator())
    return client


def status(client, url):
    reply = client.get(url, {"group": "g"})
    with warnings.catch_warnings(action="ignore"):  # that the test client reads a stream synchronously
        b"".join(reply)
    return reply.status_code


if __name__ == "__main__":
    startup.prepare()
    from django.test import Client

    found, client = facts(), signed_in(Client(headers={"Host": "localhost"}))
    print(json.dumps(found | {"pages": {url: status(client, url) for url in sys.argv[1:]}}))
