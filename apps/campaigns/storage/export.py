"""Take a campaign's results elsewhere: a round as a patch, and the whole folder as an archive."""

import contextlib
import copy
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from apps.campaigns import access, status
from apps.campaigns.arguments import PatchArguments
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Verdict
from apps.campaigns.schemas import Patch
from apps.campaigns.storage import drift, folder
from apps.errors import Conflict
from apps.projects.storage import diffs, snapshot


def chosen(campaign: Campaign, number: int | None) -> Attempt | None:
    """The round that a caller names, or else the best. None stands for the baseline."""
    return campaign.best if number is None else access.get_round(campaign, number)


def is_proved(campaign: Campaign, attempt: Attempt | None) -> bool:
    drift.check(campaign, thorough=False)
    final = status.final_of(campaign)
    return bool(attempt and attempt == campaign.best and final and final.verdict is Verdict.PASS)


def patch(campaign: Campaign, given: PatchArguments) -> bytes:
    """A round as a diff, with paths from the checkout's top: in a subfolder, `git apply` skips any other."""
    plan, baseline = campaign.plan, snapshot.load(campaign.plan.baseline_sha256)
    old, new = (files_of(chosen(campaign, number), baseline) for number in (given.against, given.round))
    return diffs.diff(old, new, plan.checkout.prefix if plan.checkout else "")


def files_of(attempt: Attempt | None, baseline: snapshot.Manifest) -> snapshot.Manifest:
    return snapshot.apply(baseline, attempt.changes) if attempt else baseline


def described(campaign: Campaign, given: PatchArguments) -> Patch:
    attempt = chosen(campaign, given.round)
    try:
        text = patch(campaign, given).decode()
    except UnicodeDecodeError:
        raise Conflict("patch_not_text", "The changed files are not UTF-8, so fetch the patch as a file.") from None
    return Patch(
        round=attempt.number if attempt else None,
        confirmed=is_proved(campaign, attempt),
        files=f"\n{text}".count("\ndiff --git "),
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
