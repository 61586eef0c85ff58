"""Which packs there are: those that come with the product, and those in folders that staff have registered."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from django.db import transaction

from apps.accounts.users import Caller, require_staff
from apps.benchmarks.models import PackFolder, registered_folders
from apps.benchmarks.rules import pack as packs
from apps.benchmarks.rules.pack import Pack
from apps.benchmarks.schemas import Catalogue, PackEntry, Refused
from apps.campaigns.arguments import StartArguments
from apps.campaigns.setup import config
from apps.errors import Invalid, NotFound
from apps.ledger import events
from apps.projects.models import PrivatePath
from apps.projects.storage import private_paths
from apps.runners.models import LAB
from apps.runners.running import isolation

SHIPPED = Path(__file__).resolve().with_name("packs")
MAX_IN_A_FOLDER = 200


@dataclass
class PackIndex:
    """The packs that were found, and the folders that were refused, each with its cause."""

    packs: dict[str, Pack] = field(default_factory=dict)
    refused: dict[Path, Invalid] = field(default_factory=dict)

    def add_folder(self, root: Path) -> None:
        folders = _pack_folders(root)
        if len(folders) > MAX_IN_A_FOLDER:
            message = f"{root} holds too many packs. Those after the first {MAX_IN_A_FOLDER} are left out."
            self.refused[root] = Invalid("invalid_pack", message)
        for folder in folders[:MAX_IN_A_FOLDER]:
            try:
                pack = packs.read(folder)
                start_arguments(pack, {})
                if (first := self.packs.setdefault(pack.id, pack)).folder != pack.folder:
                    raise Invalid(
                        "invalid_pack", f"The pack {folder} has the id {pack.id}, which {first.folder} has too."
                    )
            except Invalid as refusal:
                named = refusal.code == "invalid_pack"
                message = f"The pack {folder} is broken at task.json, in its defaults. {refusal.message}"
                self.refused[folder] = refusal if named else Invalid("invalid_pack", message)


def load_index() -> PackIndex:
    """Read every pack from disk. Nothing is cached, so an edit to a registered pack shows at once."""
    found = PackIndex()
    for root in [SHIPPED, *map(Path, registered_folders())]:
        found.add_folder(root)
    return found


def find(pack_id: str) -> Pack:
    found, wanted = load_index(), pack_id.lower()
    if wanted in found.packs:
        return found.packs[wanted]
    for folder, refusal in found.refused.items():
        if folder.name.lower() == wanted:
            raise refusal
    broken = f" {len(found.refused)} more are broken: `benchmarks list` says how." if found.refused else ""
    raise NotFound("pack_not_found", f"No pack has the id {pack_id!r}. These exist: {', '.join(found.packs)}.{broken}")


def describe() -> Catalogue:
    found = load_index()
    return Catalogue(
        packs=[entry(pack) for pack in found.packs.values()],
        refused=[Refused(folder=str(folder), error=refusal.message) for folder, refusal in found.refused.items()],
    )


def entry(pack: Pack) -> PackEntry:
    return PackEntry(id=pack.id, version=pack.version, title=pack.title, summary=pack.summary)


def start_arguments(pack: Pack, chosen: dict[str, Any]) -> StartArguments:
    """The arguments of `campaign start` for a pack: its defaults, overridden by what the caller chose."""
    own = {"repo": str(pack.folder / "baseline"), "include": pack.candidate_files, "gpus": pack.requires.gpus}
    own |= {what: str(folder) for what, folder in {"holdout": pack.holdout, "answers": pack.answers}.items() if folder}
    return StartArguments.parse(config.merged(own | pack.settings, chosen) | {"round_mode": "exact"})


def register(caller: Caller, named: str) -> PackFolder:
    """Register a folder of packs. It is refused if none is valid; otherwise the catalogue lists the broken ones."""
    require_staff(caller, "register task packs")
    root = check_folder(named)
    with transaction.atomic():
        row, new = PackFolder.objects.get_or_create(path=str(root))
        private_paths.add(row.path, PrivatePath.Kind.SECRET)  # hides its holdouts from sandboxes
        if new:
            events.append(LAB, LAB, "packs.registered", caller, path=row.path)
    return row


def check_folder(named: str) -> Path:
    """The real path of a folder that may be registered. Raises Invalid for any other."""
    root = Path(os.path.realpath(named))
    if not Path(named).is_absolute() or isolation.touches_private(root):
        raise Invalid("invalid_path", f"{named} must be a full path, apart from the server's own state and keys.")
    found = load_index()
    found.add_folder(root)
    own = _pack_folders(root)
    if not any(pack.folder in own for pack in found.packs.values()):
        raise found.refused[own[0]]
    return root


def unregister(caller: Caller, named: str) -> None:
    """Remove a folder from the catalogue. Campaigns started from it go on, since each has its own frozen copy."""
    require_staff(caller, "register task packs")
    with transaction.atomic():
        if not PackFolder.objects.filter(path__in=[named, os.path.realpath(named)]).delete()[0]:
            raise NotFound("folder_not_found", f"{named} is not registered.")
        PrivatePath.objects.filter(path__in=[named, os.path.realpath(named)], project=None).delete()
        events.append(LAB, LAB, "packs.unregistered", caller, path=named)


def _pack_folders(root: Path) -> list[Path]:
    """The packs in a folder. One with none counts as a pack itself, so that reading it says what is wrong."""
    if os.path.lexists(root / "task.json"):
        return [root]
    try:
        found = {path.parent for name in ("task.json", "TASK.md") for path in root.glob(f"[!.]*/{name}")}
        return sorted(folder for folder in found if not folder.is_symlink()) or [root]
    except OSError:  # a stale mount, for example, must not hide the packs of other folders
        return [root]
