"""Take a campaign's results elsewhere: the best candidate as a patch, and the whole folder as an archive."""

import contextlib
import copy
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from apps.campaigns import status
from apps.campaigns.models import Campaign
from apps.campaigns.rules.records import Verdict
from apps.campaigns.schemas import Patch
from apps.campaigns.storage import drift, folder, patches
from apps.errors import Conflict
from apps.projects.storage import snapshot


def patch(campaign: Campaign) -> bytes:
    """The best candidate as a diff, for `git apply` at the top of the repo as it was at the start."""
    baseline, changes = snapshot.load(campaign.plan.baseline_sha256), campaign.best.changes if campaign.best else {}
    before = {path: baseline[path] for path in changes if path in baseline}
    with tempfile.TemporaryDirectory() as scratch:
        snapshot.write(before, Path(scratch, "a"))
        snapshot.write(snapshot.apply({}, changes), Path(scratch, "b"))
        return patches.diff(Path(scratch).resolve())


def described(campaign: Campaign) -> Patch:
    drift.check(campaign, thorough=False)
    final, best = status.final_of(campaign), campaign.best
    try:
        text = patch(campaign).decode()
    except UnicodeDecodeError:
        raise Conflict("patch_not_text", "The changed files are not UTF-8, so fetch the patch as a file.") from None
    return Patch(
        round=best.number if best else None,
        confirmed=bool(final and final.verdict is Verdict.PASS),
        files=len(best.changes) if best else 0,
        patch=text,
    )


def archive(campaign: Campaign) -> tuple[int, Iterator[bytes]]:
    """The size and the bytes of a .tar.gz of its folder, for `verify`. Links in it are never followed."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 - it is closed when the chunks have been read
    with (
        _locked_folder(campaign) as source,
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as tar,
    ):
        # The folder may be behind the database, and a download must not change it.
        fresh = folder.write_records(source, status.summarise(campaign), Path(scratch))
        names = {f"{campaign.id}/{name}": Path(scratch, name) for name in fresh}
        tar.add(source.path, campaign.id, filter=lambda member: None if member.name in names else _ownerless(member))
        for name, path in names.items():
            tar.add(path, name, filter=_ownerless)
    return file.tell(), _chunks(file)


@contextlib.contextmanager
def _locked_folder(campaign: Campaign) -> Iterator[Campaign]:
    """The campaign with its folder locked, or a copy of it with a temporary folder."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            held.enter_context(folder.writing(campaign))
        if folder.is_present(campaign):
            yield campaign
        elif campaign.needs_no_folder:
            again = copy.copy(campaign)
            again.directory = held.enter_context(tempfile.TemporaryDirectory())
            folder.write_frozen(again, again.path)
            yield again
        else:
            raise Conflict("directory_missing", f"The campaign's directory {campaign.path} is gone. Put it back first.")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(2**18):
            yield chunk


def _ownerless(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member
