"""The page that submits a round: as edited files, an upload, a patch, a Git ref or a folder."""

import secrets
from pathlib import PurePosixPath
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from apps.accounts.users import Caller, caller_of
from apps.campaigns import access
from apps.campaigns.arguments import MAX_PATCH_CHARACTERS, ExportArguments, RoundArguments
from apps.campaigns.attempts import submit
from apps.campaigns.models import Campaign
from apps.campaigns.storage import export
from apps.errors import Invalid, Refusal
from apps.ledger import evidence
from apps.projects import access as projects
from apps.projects.files import bundles
from apps.projects.files.bundles import Bundle
from apps.projects.models import Role
from apps.projects.storage import snapshot, snapshot_rules
from apps.runners.daemon.filesystem.files import remove
from apps.web import textareas
from apps.web.forms import label

SOURCES = {"edit": "Edit files", "upload": "Upload", "patch": "Patch", "ref": "Git ref", "candidate": "Folder"}
OPENED_AT_FIRST = 3
MAX_OFFERED = 2000  # files, in the list to open one from


class Parent:
    """The files that a candidate begins from."""

    def __init__(self, campaign: Campaign, named: str | None) -> None:
        attempt = export.chosen(campaign, ExportArguments.parse({"round": named or None}, label).round)
        self.plan, self.number = campaign.plan, attempt.number if attempt else 0
        self.files = export.files_of(attempt, snapshot.load(self.plan.baseline_sha256))
        is_fixed = snapshot_rules.matcher(self.plan.fixed)
        plain = (path for path, entry in self.files.items() if entry.mode != snapshot_rules.LINK)
        self.free = sorted(path for path in plain if not is_fixed(path))
        self.changed = [path for path in self.free if attempt and path in attempt.changes]

    def content(self, path: str) -> bytes:
        return evidence.read(self.files[path].sha256) if path in self.files else b""

    def text(self, path: str) -> str | None:
        """None if it cannot be edited. A new file is empty."""
        too_large = path in self.files and self.files[path].size > textareas.MAX_BYTES
        return None if too_large else textareas.editable(self.content(path))

    def first_opened(self) -> dict[str, str]:
        likely = self.free if len(self.free) <= OPENED_AT_FIRST else self.changed[:OPENED_AT_FIRST]
        return {path: text for path in likely if (text := self.text(path)) is not None}


@require_http_methods(["GET", "POST"])
def page(request: HttpRequest, campaign_id: str) -> HttpResponse:
    caller, typed = caller_of(request), request.POST
    campaign = access.get_campaign(caller, campaign_id)
    projects.require(caller, campaign.session.project, Role.EDITOR)
    sources = {name: title for name, title in SOURCES.items() if name != "ref" or campaign.plan.checkout}
    source = named if (named := request.GET.get("source", "")) in sources else "edit"
    # The form sends its parent back, since another round may become the best while it is open.
    parent = Parent(campaign, typed.get("parent") or request.GET.get("parent"))
    opened = dict(zip(typed.getlist("path"), typed.getlist("text"), strict=False)) if typed else parent.first_opened()
    refusal = None
    try:
        if "open" in typed:
            _open(parent, opened, typed.get("another", "").strip())
        elif request.method == "POST":
            _submit(request, caller, campaign, parent, source, opened)
            return redirect(campaign)
    except Refusal as error:
        refusal = error
    context = {
        "campaign": campaign,
        "session": campaign.session,
        "rounds": campaign.rounds().exclude(verdict="").values_list("number", flat=True),
        "sources": sources,
        "source": source,
        "parent": parent,
        "opened": opened,
        "offered": [path for path in parent.free if path not in opened][:MAX_OFFERED],
        "limits": bundles.LIMITS,
        "typed": typed,
        "refusal": refusal,
    }
    return render(request, "campaigns/candidate.html", context, status=refusal.http_status if refusal else 200)


def _open(parent: Parent, opened: dict[str, str], named: str) -> None:
    (path,) = snapshot.declared([named], parent.plan.selection)
    if snapshot_rules.matcher(parent.plan.fixed)(path):
        raise Invalid("file_is_fixed", f"{path} is fixed, so no candidate can change it.")
    if (text := parent.text(path)) is None:
        raise Invalid("not_editable", textareas.RULE)
    opened.setdefault(path, text)


def _submit(
    request: HttpRequest, caller: Caller, campaign: Campaign, parent: Parent, source: str, opened: dict[str, str]
) -> None:
    given = {"hypothesis": request.POST.get("hypothesis", ""), "again": "again" in request.POST}

    def send(**candidate: Any) -> None:
        submit.submit_round(
            caller, campaign, RoundArguments.parse({**given, **candidate, "parent": parent.number}, label)
        )

    if source == "edit":
        texts = {path: textareas.with_line_ends_of(parent.content(path), text) for path, text in opened.items()}
        return send(files={path: text for path, text in texts.items() if text != parent.text(path)})
    if source == "patch" and (files := request.FILES.getlist("patch_file")):
        if (files[0].size or 0) > MAX_PATCH_CHARACTERS:
            raise Invalid("invalid_patch", "A patch may hold 8 MiB. Upload the whole folder.")
        return send(patch=_decoded("The patch", files[0].read()))
    if source != "upload":
        return send(**{source: request.POST.get(source, "")})
    bundle, folder = Bundle(request), f".candidate-{secrets.token_hex(8)}"
    if not any("/" in path for path in bundle.sizes):
        return send(files=_single_files(parent, bundle))
    try:
        _store_folder(caller, campaign, parent, bundle, folder)
        return send(candidate=folder)
    finally:
        remove(str(campaign.session.workspace / folder))


def _store_folder(caller: Caller, campaign: Campaign, parent: Parent, bundle: Bundle, folder: str) -> None:
    """Write an uploaded copy of the repo into the workspace. Files that the parent has keep their permission bits."""
    if not all("/" in path for path in bundle.sizes):
        raise Invalid("invalid_upload", "Choose either files or a folder.")
    wanted = (path for path in bundle.sizes if not any(map(snapshot_rules.is_litter, path.split("/"))))
    inside = {path: path.partition("/")[2] for path in wanted}
    if not (free := set(parent.free)) & {*inside.values()}:
        example = f", such as {parent.free[0]}" if parent.free else ""
        raise Invalid("invalid_upload", f"That folder has none of the repo's files{example}. Choose the repo's top.")
    modes = {path: parent.files[name].mode for path, name in inside.items() if name in free}
    bundle.store(caller, campaign.session, {path: f"{folder}/{name}" for path, name in inside.items()}, modes=modes)


def _single_files(parent: Parent, bundle: Bundle) -> dict[str, str]:
    """Each replaces the parent's file of the same name, in whichever folder that lies."""
    if sum(bundle.sizes.values()) > MAX_PATCH_CHARACTERS:
        raise Invalid("invalid_upload", "Single files may hold 8 MiB in all. Upload the whole folder.")
    files = {}
    for name, pieces in bundle.contents():
        alike = [path for path in parent.free if PurePosixPath(path).name == name]
        if len(alike) > 1:
            raise Invalid("invalid_upload", f"{name} could be {alike[0]} or {alike[1]}. Upload the whole folder.")
        files[alike[0] if alike else name] = _decoded(name, b"".join(pieces))
    return files


def _decoded(what: str, content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise Invalid("invalid_upload", f"{what} is not UTF-8 text. Upload the whole folder instead.") from None
