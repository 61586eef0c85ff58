"""Add, change, probe and remove remote machines."""

import contextlib
import secrets
from collections.abc import Iterator

from django.db import DEFAULT_DB_ALIAS, IntegrityError, transaction
from django.db.models import ProtectedError
from django.db.models.deletion import Collector
from django.utils import timezone

from apps.accounts import vault
from apps.accounts.users import Caller, user_named
from apps.errors import Conflict, Invalid, Unavailable
from apps.ledger import events
from apps.runners import access
from apps.runners.arguments import Credentials, Endpoint, HostChanges, NewHost
from apps.runners.conda import micromamba, revisions
from apps.runners.daemon.wire import DATA_DIRS
from apps.runners.machines import bubblewrap, health
from apps.runners.models import LAB, LOCAL, Environment, Host, Sharing
from apps.runners.running import executions, pins

ACTION = "manage the lab's machines"
_CONNECTION_FIELDS = ("protocol", "address", "port", "username", "proxy_jump", "python", "data_dir")
_SSH_ONLY = ("username", "proxy_jump", "python", "data_dir")


def register(caller: Caller, arguments: NewHost) -> Host:
    """Add a machine. It is stored even if it cannot be reached, and its state says what is left to do."""
    access.require_human_staff(caller, ACTION)
    host = Host(kind=arguments.connection_kind)
    if host.kind == Host.Kind.SSH:
        host.protocol, host.port, host.data_dir = "ssh", 22, f"~/{DATA_DIRS}/{host.id}"
    else:
        host.protocol = "http"
    changes = _from_ssh_config(arguments) if arguments.ssh_config else arguments.only(HostChanges)
    _apply(host, changes)
    _store_credentials(
        host, Credentials(**arguments.model_dump(include=set(Credentials.model_fields), exclude_none=True))
    )
    with _storing(host):
        host.due_at = timezone.now() + health.PROBE_PERIOD
        host.save(force_insert=True)
        _set_allowed_users(host, changes)
        events.append(LAB, host.id, "runner.registered", caller, name=host.name)
    _connect(host)
    if host.offered_key and host.offered_key["fingerprint"] == _fingerprint(arguments.host_key_fingerprint or ""):
        trust_host_key(caller, host, host.offered_key["fingerprint"])
    return host


def change(caller: Caller, host: Host, changes: HostChanges, credentials: Credentials | None = None) -> None:
    access.require_human_staff(caller, ACTION)
    with _changing(host):
        before = {field: getattr(host, field) for field in _CONNECTION_FIELDS}
        _apply(host, changes)
        moved = [field for field in _CONNECTION_FIELDS if getattr(host, field) != before[field]]
        busy = pins.is_busy(host.id)
        if {"data_dir", "username"} & set(moved) and (busy or access.environments_on(host.id).exists()):
            message = f"{host} has environments or running work in its data directory. Add it again under another name."
            raise Conflict("runner_in_use", message)
        if {"address", "port", "proxy_jump"} & set(moved) and host.available and busy:
            raise Conflict("runner_in_use", f"Work is running on {host}, and would be lost if that is another machine.")
        if credentials and credentials.model_fields_set:
            _store_credentials(host, credentials)
            moved.append("credentials")
        host.generation += 1 if moved else 0
        host.save()
        _set_allowed_users(host, changes)
        events.append(LAB, host.id, "runner.changed", caller, way_in=moved, **changes.model_dump(exclude_none=True))
    if moved:
        _connect(host)


def trust_host_key(caller: Caller, host: Host, fingerprint: str) -> None:
    """Accept the host key that was offered. Behind a bastion, the next hop's key is then offered."""
    access.require_human_staff(caller, ACTION)
    with _changing(host):
        offered = host.offered_key
        if not offered or offered["fingerprint"] != _fingerprint(fingerprint):
            now = f"It offers {offered['fingerprint']}." if offered else "No host key of its waits to be accepted."
            raise Conflict("fingerprint_mismatch", f"That is not the fingerprint that {host} offers. {now}")
        host.trusted_keys[offered["place"]] = offered["key"]
        host.generation += 1
        host.save()
        events.append(LAB, host.id, "runner.key_trusted", caller, place=offered["place"], key=offered["fingerprint"])
    _connect(host)


def probe(caller: Caller, host: Host) -> None:
    """Connect afresh, or say why not."""
    access.require_human_staff(caller, ACTION)
    _connect(host)
    if not host.available:
        raise health.refusal(host)


def probe_if_due(host_id: str) -> None:
    """The periodic probe."""
    host = Host.objects.filter(pk=host_id).first()
    if host and health.claim_probe(host):
        health.probe(host)
        _provision(host)
        if host.available:
            revisions.tidy(host.id)


def delete(caller: Caller, host: Host) -> None:
    """Remove a machine from the catalog. Nothing on the machine is deleted."""
    access.require_human_staff(caller, ACTION)
    with _changing(host):
        require_deletable(host)
        Host.objects.filter(pk=host.pk).delete()
        Sharing.objects.filter(runner=host.id).delete()
        executions.write_off(host.id)
        Environment.objects.filter(runner=host.id).update(deleted=True)
        events.append(LAB, host.id, "runner.deleted", caller, name=host.name)


def require_deletable(host: Host) -> None:
    try:
        Collector(using=DEFAULT_DB_ALIAS).collect([host])
    except ProtectedError as error:
        users = sorted(map(str, error.protected_objects))
        named = "; ".join(users[:20]) + (f"; and {len(users) - 20} more" if len(users) > 20 else "")
        raise Conflict("runner_selected", f"{host} is selected by {named}. Untick it there first.", by=users) from None
    if host.available and pins.is_busy(host.id):
        raise Conflict("runner_in_use", f"Work is running on {host}. Wait for it, or cancel it.")


def _connect(host: Host) -> None:
    health.probe(host, afresh=True)
    _provision(host)


def _provision(host: Host) -> None:
    """Install micromamba and bubblewrap. A failure is only recorded, since the machine can still run work."""
    if host.available and host.provisioned is None:
        with contextlib.suppress(Unavailable):
            micromamba.provide(host.id)
            bubblewrap.install(host.id)
        with contextlib.suppress(Host.DoesNotExist):
            host.refresh_from_db()


def _from_ssh_config(arguments: NewHost) -> HostChanges:
    from apps.runners.remote import ssh_config

    entry = ssh_config.lookup(str(arguments.ssh_config), str(arguments.endpoint.host))
    found = {"username": entry.username or None, "proxy_jump": entry.proxy_jump}
    given = arguments.only(HostChanges).model_dump(exclude_none=True)
    endpoint = {"port": entry.port, **given["endpoint"], "host": entry.address}
    return HostChanges.parse({**found, **given, "endpoint": endpoint})


def _apply(host: Host, changes: HostChanges) -> None:
    endpoint, ssh = changes.endpoint or Endpoint(), host.kind == Host.Kind.SSH
    given = changes.model_dump(include={"name", "restricted", *_SSH_ONLY}, exclude_none=True)
    if not ssh and any(given.get(field) for field in _SSH_ONLY):
        raise Invalid("invalid_arguments", "A direct Runner has no user name, bastion, Python or data directory here.")
    if given.get("data_dir") == "" and ssh:
        given["data_dir"] = f"~/{DATA_DIRS}/{host.id}"
    given |= {"protocol": endpoint.protocol, "address": endpoint.host, "port": endpoint.port}
    for field, value in given.items():
        if value is not None:
            setattr(host, field, value)
    if (host.protocol == "ssh") != ssh:
        raise Invalid(
            "invalid_arguments", f"The protocol of this kind of machine is {'ssh' if ssh else 'http or https'}."
        )
    if ssh and not host.username:
        raise Invalid("invalid_arguments", "An SSH machine needs a username: the account on that machine.")
    if host.name.lower() == LOCAL or host.name.startswith("rnr_"):
        raise Invalid("invalid_arguments", f"A machine cannot be called {host.name}. Choose another name.")


def _store_credentials(host: Host, credentials: Credentials) -> None:
    given = credentials.model_dump(exclude_unset=True, exclude={"passphrase", "jump_passphrase"})
    ssh = host.kind == Host.Kind.SSH
    if any(value and (name == "token") == ssh for name, value in given.items()):
        takes = "An SSH machine takes a password or a key" if ssh else "A direct Runner takes only a token"
        raise Invalid("invalid_arguments", f"{takes}.")
    for side in ("", "jump_"):
        if pasted := given.get(f"{side}private_key"):
            from apps.runners.remote import keys

            given[f"{side}private_key"] = keys.unlock(pasted, getattr(credentials, f"{side}passphrase"))
        if f"{side}private_key" in given:
            given.setdefault(f"{side}certificate", None)
    stored = {}
    with contextlib.suppress(Unavailable):  # sealed under a secret key that is lost, so these replace them
        stored = vault.unseal(host.sealed_secrets, {})
    kept = {name: value for name, value in (stored | given).items() if value}
    for side in ("", "jump_"):
        if pasted := given.get(f"{side}certificate"):
            from apps.runners.remote import certificates

            kept[f"{side}certificate"] = certificates.checked(pasted, kept.get(f"{side}private_key"))
    if not kept.keys() & ({"password", "private_key"} if ssh else {"token"}):
        raise Invalid("invalid_arguments", "That would leave no way to sign in to the machine.")
    # Over SSH the key that signs requests is of our own making, and is deployed with the program.
    host.sealed_secrets = vault.seal({"token": secrets.token_hex(32)} | kept)


def _set_allowed_users(host: Host, changes: HostChanges) -> None:
    if changes.allowed_users is not None:
        host.allowed_users.set([user_named(name, active_only=False) for name in changes.allowed_users])


def _fingerprint(typed: str) -> str:
    """Normalise a fingerprint, which may be typed as a whole line of `ssh-keygen -l`."""
    return "SHA256:" + next(iter(typed.rpartition("SHA256:")[2].split()), "").rstrip(".=")


@contextlib.contextmanager
def _changing(host: Host) -> Iterator[None]:
    with _storing(host):
        host.refresh_from_db(from_queryset=Host.objects.select_for_update())
        yield


@contextlib.contextmanager
def _storing(host: Host) -> Iterator[None]:
    try:
        with transaction.atomic():
            yield
    except IntegrityError:
        raise Conflict("name_taken", f"The catalog has a machine called {host.name} already.") from None
