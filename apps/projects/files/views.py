"""The pages of one file, and the upload form. The list of a folder is the dashboard's, since it shows clones too."""

import difflib
import itertools
import shlex
from pathlib import PurePosixPath
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from apps.accounts.users import caller_of
from apps.errors import Refusal
from apps.projects import access
from apps.projects.files import browsing, editing
from apps.projects.files.browsing import Workspace
from apps.projects.files.bundles import Bundle
from apps.projects.models import Role
from apps.projects.storage.snapshot_rules import relative_path
from apps.runners.models import LOCAL
from apps.web import previews, streams, textareas
from apps.web.pages import refusal_as_message

DIFF_LINES = 2000
INTERPRETERS = {".py": "python3", ".sh": "sh", ".R": "Rscript"}


@require_GET
def preview(request: HttpRequest, session_id: str) -> HttpResponse:
    there, path = _named(request, session_id)
    session, (size, head) = there.session, there.head(str(path), textareas.MAX_BYTES + 1)
    may_edit = there.runner == LOCAL and not session.archived and access.may(there.caller, session.project, Role.EDITOR)
    context = {
        "session": session,
        "runner": there.runner,
        "path": path,
        "size": size,
        "trail": browsing.trail(session, there.runner, str(path.parent)),
        "preview": previews.of(path.name, size, head[: previews.MAX_BYTES]),
        "download": browsing.url("download-file", session.id, there.runner, path=str(path)),
        "may_edit": may_edit and textareas.editable(head) is not None,
    }
    if may_edit and path.suffix in INTERPRETERS:
        context["command"] = shlex.join([INTERPRETERS[path.suffix], str(path)])
    return render(request, "projects/file.html", context)


@require_GET
def download(request: HttpRequest, session_id: str) -> HttpResponseBase:
    there, path = _named(request, session_id)
    return streams.download(*there.open(str(path)), name=path.name)


@require_http_methods(["GET", "POST"])
def edit(request: HttpRequest, session_id: str) -> HttpResponse:
    """With no `path`, it makes a new file."""
    caller, status = caller_of(request), 200
    session, path = access.get_session(caller, session_id, Role.EDITOR), request.GET.get("path", "")
    folder = str(PurePosixPath(path).parent) if path else request.GET.get("folder", "")
    context: dict[str, Any] = {"session": session, "path": path, "trail": browsing.trail(session, LOCAL, folder)}
    if request.method == "GET":
        text = editing.read(caller, session, path) if path else None
        context |= {"text": text or "", "version": editing.version_of(text)}
    else:
        context |= {name: request.POST.get(name, "") for name in ("name", "text", "version")}
        try:
            target = path or str(PurePosixPath(folder, relative_path(context["name"].strip())))
            editing.save(caller, session, target, context["text"], request.POST.get("replace", context["version"]))
            messages.success(request, f"{target} is saved.")
            return redirect(browsing.url("session-file", session.id, path=target))
        except Refusal as refusal:
            context["refusal"], status = refusal, refusal.http_status
            if refusal.code == "file_changed":
                sides = refusal.details["current"].splitlines(), context["text"].splitlines()
                lines = difflib.unified_diff(*sides, "on the server", "yours", lineterm="")
                context["diff"] = list(itertools.islice(lines, DIFF_LINES))
    return render(request, "projects/edit_file.html", context, status=status)


@require_POST
def upload(request: HttpRequest, session_id: str) -> HttpResponse:
    caller, folder = caller_of(request), request.POST.get("folder", "")
    session = access.get_session(caller, session_id, Role.EDITOR)
    with refusal_as_message(request):
        bundle = Bundle(request)
        count = bundle.store(caller, session, bundle.below(folder), overwrite="overwrite" in request.POST)
        same = f" {len(bundle.sizes) - count:,} had not changed." if count < len(bundle.sizes) else ""
        messages.success(request, f"{count:,} file{pluralize(count, ' was,s were')} uploaded.{same}")
    return redirect(browsing.url("session-files", session.id, folder=folder))


def _named(request: HttpRequest, session_id: str) -> tuple[Workspace, PurePosixPath]:
    caller = caller_of(request)
    there = Workspace(caller, access.get_session(caller, session_id), request.GET.get("runner"))
    return there, PurePosixPath(relative_path(request.GET.get("path", "")))
