"""What staff open to every Project on a machine: read-only folders, and running code where there is no sandbox."""

from pathlib import PurePosixPath

from django.db import transaction

from apps.accounts.users import Caller
from apps.errors import Invalid
from apps.ledger import events
from apps.runners import access, transport
from apps.runners.arguments import SharingChanges
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import system
from apps.runners.models import LAB, Sharing
from apps.runners.running import isolation, placement

ACTION = "say what a machine shares"


def change(caller: Caller, runner: str, changes: SharingChanges) -> Sharing:
    """Change what a machine shares. What is left out stays as it is, and running work keeps what it has."""
    access.require_human_staff(caller, ACTION)
    before = Sharing.of(runner).read_only_folders
    wanted = list(before) if changes.read_only_folders is None else changes.read_only_folders
    if changes.remove_folder:
        kept = [path for path in wanted if changes.remove_folder.rstrip("/") not in (path, *before.get(path, ()))]
        if kept == wanted:
            shared = ", ".join(before) or "it has none"
            raise Invalid("invalid_arguments", f"{changes.remove_folder} is not among its folders: {shared}.")
        wanted = kept
    # One that is shared already may stay, even while its disk or its machine is away.
    found = [
        (named, before[named]) if named in before else _located(runner, named)
        for named in filter(None, [*wanted, changes.add_folder])
    ]
    values = changes.model_dump(include={"allow_unsandboxed"}, exclude_none=True)
    values["read_only_folders"] = dict(sorted(found))
    with transaction.atomic():
        events.append(LAB, runner, "runner.sharing_changed", caller, **changes.model_dump(exclude_none=True))
        return Sharing.objects.update_or_create(runner=runner, defaults=values)[0]


def _located(runner: str, named: str) -> tuple[str, list[str]]:
    """The real path, and the links on the way to it."""
    found = placement.locate(placement.Viewpoint(runner, "/", bool), named)
    real, name = found["real_path"], transport.name_of(runner)
    if found["kind"] != "folder":
        raise Invalid("invalid_root", f"{named} is not a folder on {name}.")
    if paths.lies_in(real, [*isolation.own_state(runner), *system.KERNEL]):
        raise Invalid("invalid_root", f"{named} lies among the Runner's own files, or the kernel's.")
    if PurePosixPath(transport.machine(runner)["account_home"]).is_relative_to(real) or real == "/tmp":
        raise Invalid("invalid_root", f"{named} is too wide to show to every Project. Name a folder in it.")
    return real, found["links"]
